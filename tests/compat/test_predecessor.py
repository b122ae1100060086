"""The interface of iree-org/iree-jax."""

import collections
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iree import runtime as rt
from iree.compiler import ir
from jax.core import ShapedArray

import iree.jax as ij
from iree.jax import Program, frontend, kernel, like, program_api, store_global
from iree.jax.iree import IREE

from helpers import assert_close, normal, stock_module

Line = collections.namedtuple("Line", "slope offset")
LINE, X = Line(normal(2, 3), normal(2, 3, seed=1)), normal(2, 3, seed=2)


class AffineMapProgram(Program):
    _line = LINE
    _slope = LINE.slope

    def apply(mdl, x=ShapedArray((2, 3), np.float32)):
        mdl._slope = y = mdl._affine(mdl._line, x)
        return y

    def get(self):
        return self._line

    def put(self, line=Program.like(LINE)):
        store_global(self._line, line)

    @kernel
    def _affine(line, x):
        return line.slope * x + line.offset


Y = LINE.slope * X + LINE.offset


def test_an_instance_runs():
    instance = AffineMapProgram(import_only=True)
    assert_close(instance.apply(X), Y)
    assert type(instance.get()) is Line
    assert_close((instance.get(), instance._slope), (LINE, Y))
    instance.put(Line(X, Y))
    assert_close(instance.get(), (X, Y))


@pytest.mark.parametrize("backend", ["llvm-cpu", "vmvx"])
def test_compile_program_gives_flat_procedures(backend):
    binary = IREE.compile_program(AffineMapProgram(), backends=[backend])
    assert_close(binary.apply(X).to_host(), Y)
    assert_close([a.to_host() for a in binary.runtime_module.get()], LINE)
    with pytest.raises(ij.SignatureError, match="is a Other, but was a Line"):
        binary.put(collections.namedtuple("Other", Line._fields)(X, Y))
    assert binary.put(LINE) is binary.put(X, Y) is None
    assert_close([a.to_host() for a in binary.get()], (X, Y))
    fresh = rt.load_vm_flatbuffer(binary.compiled_artifact, driver="local-task")
    assert_close(fresh.apply(X).to_host(), Y)


def test_stock_iree_compiles_the_mlir():
    context = ir.Context()
    module = Program.get_mlir_module(AffineMapProgram(context=context))
    assert module.context is context
    assert "module @affine_map {" in str(module) and "mutable @_line$1(dense<" in str(module)
    bytecode = io.BytesIO()
    Program.save(AffineMapProgram, bytecode)
    for mlir in (str(module), bytecode.getvalue()):
        assert_close(stock_module(mlir).apply(X).to_host(), Y)


def test_a_compiled_artifact_saves_itself(tmp_path):
    Program.get_compiled_artifact(AffineMapProgram()).save(str(tmp_path / "a.vmfb"))
    assert_close(ij.load(tmp_path / "a.vmfb").apply(X), Y)


def test_names_and_reprs():
    class FFT(Program):
        count = np.asarray(7)

        def save(self, n=like(0)):
            return self.count + n

    class Named(Program, export_name="Chosen"): ...

    assert [Program.get_class_info(c).export_name for c in (FFT, Named)] == ["f_f_t", "Chosen"]
    assert Program.get_info(FFT()).class_info is Program.get_class_info(FFT)
    assert repr(FFT.save) == "<def save([ShapedArray(int32[])])>"
    assert repr(FFT.count) == "<global count: initialize=True, mutable=True, value=7>"
    instance = FFT()
    assert [n for n in program_api._STATIC_PROGRAM_ATTRIBUTES if hasattr(instance, n)] == ["save"]
    assert instance.save(1) == 8
    with pytest.raises(KeyError):
        Program.get_class_info(Program)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (lambda: 0, "'m' is expected to have at least a 'self' parameter"),
        (lambda self, *, a: 0, "'m' can only have positional parameters"),
        (lambda self, a: 0, "'m' missing default value annotation for parameter 'a'"),
        (lambda self, a=1.5: 0, "expected tree of abstract values but got: 1.5"),
        (object(), "cannot set arbitrary Python value 'm' on program:"),
    ],
)
def test_bad_members(member, message):
    with pytest.raises(TypeError, match=message):
        type("Bad", (Program,), {"m": member})


def test_export_global_keeps_data_unless_told_not_to():
    class Options(Program):
        kept = Program.export_global(X)
        blank = Program.export_global(X, initialize=False)
        shape = Program.export_global(like(X))

        def get(self):
            return self.kept, self.blank, self.shape

    assert_close(Options().get(), (X, 0 * X, 0 * X))


def test_export_global_stores_no_zeros(tmp_path):
    class Cache(Program):
        rows = Program.export_global(np.zeros(999, np.float32))

        def add(self):
            self.rows += 1

    ij.export(Cache).save(tmp_path / "m")
    assert ij.inspect(tmp_path / "m").weight_bytes == 0


def test_store_global_needs_a_global_and_a_procedure():
    class Wrong(Program):
        w = X

        def put(self):
            store_global(self.w + 1, X)

    with pytest.raises(ij.SignatureError, match="a target that was read from a global"):
        Wrong()
    with pytest.raises(ij.SignatureError, match="only inside a procedure"):
        store_global(X, X)


@pytest.mark.parametrize("backend", ["llvmaot", "vmvx"])
def test_jit_compiles_once_for_each_signature(backend):
    traces = []

    @frontend.jit(backend=backend)
    def scale(line, *, by):
        traces.append(None)
        return Line(line.offset * by, line.slope)

    assert_close(scale(LINE, by=2.0), (2 * LINE.offset, LINE.slope))
    assert_close(scale(LINE, by=3.0).slope, 3 * LINE.offset)
    assert_close(scale(Line(X[0], X[1]), by=3.0).slope, 3 * X[1])
    assert len(traces) == 2
    assert_close(jax.grad(lambda by: scale(LINE, by=by).slope.sum())(1.0), LINE.offset.sum())


def test_aot_gives_a_module_for_stock_iree():
    compiled = ij.aot(lambda line: jnp.add(*line), LINE, target_backends=["vmvx"])
    assert_close(rt.load_vm_flatbuffer(compiled, backend="vmvx").main(*LINE).to_host(), sum(LINE))
    with pytest.raises(ValueError, match="Expected one backend of"):
        ij.jit(jnp.sin, backend="tpu")
