"""A module's self-test, from Python without JAX, from the command and from C."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.cgen import self_tests
from iree.jax.format.answers import Answer
from iree.jax.program import oracle

from c_programs import run_main
from helpers import ROOT, normal, run_command, slow

W, X = normal(40, 700), normal(30, 40, seed=1)
REPORT = 'm_self_test(m); printf("%d %s", m_last_error(m)->code, m_last_error(m)->message);'


def layer(x):
    y = x @ W
    return {
        "y": y,
        "top": y.argmax(1),
        "log": jnp.log(x[0]),
        "z": (x[0] * 1j, x.astype("bfloat16")),
    }


class Sum(ij.Program):
    total = jnp.zeros(700)

    def add(self, x=ij.like(X, shape="n, _")):
        self.total += (x @ W).sum(0)

    def first(self):
        return self.total[0]


def in_c(library, before="", after=""):
    weights = f'"{library.weights}"' if library.weights else "NULL"
    body = f"m_t *m = m_create({weights}); {before} {REPORT} {after} m_destroy(m);"
    return run_main(body, library)


def flip(path, content):
    data = bytearray(path.read_bytes())
    data[data.index(content)] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_it_passes_without_jax_and_fails_on_one_changed_bit(weights, tmp_path):
    ij.export(layer, X, weights=weights, self_test=True).save(path := tmp_path / "m.vmfb")
    assert ij.inspect(path).has_self_test
    run = run_command("self-test", path, without=["jax", "iree.compiler"])
    assert (run.returncode, run.stdout) == (0, "All 5 arrays match JAX.\n"), run.stderr
    flip(path if weights == "embedded" else path.with_suffix(".irpa"), W[7, :8].tobytes())
    report = ij.self_test(path)
    assert not report and "its checksum does not match" in repr(report)
    assert run_command("self-test", path).returncode == 1


@pytest.fixture
def wrong_answers(monkeypatch):
    """JAX's last number of each float32 array is a little off."""
    call = oracle._Oracle.call

    def nudged(x):
        return x.ravel().at[-1].add(0.1).reshape(x.shape) if x.dtype == np.float32 else x

    monkeypatch.setattr(oracle._Oracle, "call", lambda *x: list(map(nudged, call(*x))))


def test_a_wrong_number_is_named(wrong_answers, tmp_path):
    ij.export(jnp.tanh, X, self_test=True).save(tmp_path / "m")
    assert "result: 1 of 1200 elements differ, by up to 0.1 at [29, 39]" in repr(
        ij.self_test(tmp_path / "m")
    )
    library = ij.export_c(jnp.tanh, X, path=tmp_path / "m", self_test=True)
    assert in_c(library) == "8 call 1, main(): out differs from JAX's at element 1199."


def test_a_program_is_tested_with_its_state(tmp_path):
    ij.export(Sum, self_test=True).save(tmp_path / "m")
    report = ij.self_test(tmp_path / "m")
    # Twice over: three sizes of `add` and `first`, the state after each, and one result.
    assert report.ok and report.compared == 2 * (4 + 1)
    ij.export(Sum, self_test=[("add", X), "first"]).save(tmp_path / "m")
    assert ij.self_test(tmp_path / "m").compared == 3


def test_in_c_it_leaves_the_state_alone(tmp_path):
    library = ij.export_c(Sum, path=tmp_path / "m", self_test=True)
    before = "float x[40] = {1}, first; m_add(m, 1, x);"
    after = 'm_first(m, &first); printf("%.4f", first);'
    assert in_c(library, before, after) == f"0 {W[0, 0]:.4f}"


def test_in_c_it_finds_weights_that_were_damaged_after_loading(tmp_path):
    library = ij.export_c(layer, X, path=tmp_path / "m", weights="external", self_test=True)
    size = library.weights.stat().st_size
    body = f"""
        static _Alignas(64) unsigned char bytes[{size}];
        FILE *file = fopen("m.weights", "rb");
        assert(fread(bytes, 1, sizeof bytes, file) && !fclose(file));
        m_t *m = m_create_from_memory(bytes, sizeof bytes, NULL);
        {REPORT} bytes[999] ^= 1; {REPORT} m_destroy(m);
    """
    assert run_main(body, library) == "0 3 The weights are damaged."


def test_a_check_must_fail_where_it_does_in_jax(tmp_path):
    def root(x):
        return jnp.sqrt(eqx.error_if(x, (x < 0).any(), "x is negative"))

    calls = [("main", X), ("main", abs(X))]
    ij.export(root, X, self_test=calls).save(tmp_path / "m")
    assert ij.self_test(tmp_path / "m").ok
    assert str(ROOT).encode() not in (tmp_path / "m").read_bytes()
    assert in_c(ij.export_c(root, X, path=tmp_path / "m", self_test=calls)) == "0 "


@pytest.mark.parametrize("dtype", ["int4", *slow("int8", "bfloat16")])
def test_it_allows_for_rounded_weights(dtype, tmp_path):
    ij.export(lambda x: x @ W, X, weight_dtype=dtype, self_test=True).save(tmp_path / "m")
    assert ij.self_test(tmp_path / "m").ok


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
)
def test_the_ranges_of_c_admit_what_python_does(dtype):
    unsigned = np.dtype(f"u{jnp.dtype(dtype).itemsize}")
    numbers = np.arange(2 ** (8 * unsigned.itemsize)).astype(unsigned).view(jnp.dtype(dtype))
    keys = self_tests._keys(numbers)
    with np.errstate(all="ignore"):
        wide, chosen = numbers.astype("f8"), np.array([0, -1, 96, np.nan, -np.inf]).astype(dtype)
        for x in chosen.astype("f8"):
            ((first, last),) = self_tests._ranges(Answer(np.array([x]).astype(dtype), 0.25, 0.25))[
                0
            ]
            admitted = keys - first <= last - first
            assert admitted[np.isclose(wide, x, 0.25, 0.25, equal_nan=True)].all()
            # One range cannot leave out a NaN that lies between the signs.
            admitted &= not (dtype.endswith("fnuz") and x == 0) or ~np.isnan(wide)
            assert not admitted[~np.isclose(wide, x, 0.35, 0.35, equal_nan=True)].any()


def test_the_option_and_its_absence_are_told_apart(tmp_path):
    ij.export(lambda x, self_test: x * self_test, X, self_test=True).save(tmp_path / "m")
    with pytest.raises(ij.ArtifactError, match="has no self-test"):
        ij.self_test(tmp_path / "m")
    ij.export(jax.jit(lambda x, **_: -x), X, self_test=True).save(tmp_path / "m")
    assert ij.self_test(tmp_path / "m").ok
    with pytest.raises(ij.Error, match="self_test is 'yes'"):
        ij.export(layer, X, self_test="yes")
    assert ij.verify(jnp.tanh, X, self_test=True) and ij.explain(jnp.tanh, X, self_test=True)


def test_an_error_in_small_results_is_found(tmp_path):
    def small(x):
        return jax.lax.platform_dependent(x, cpu=lambda x: x * 1e-9, default=lambda x: x * 2e-9)

    ij.export(small, X, self_test=True).save(tmp_path / "m")
    assert not ij.self_test(tmp_path / "m")
    assert in_c(ij.export_c(small, X, path=tmp_path / "m", self_test=True)).startswith("8 call 1")


def test_in_c_it_passes_rounding_noise_around_zero(tmp_path):
    def centred(x):
        return (x - x.mean(0)).sum(0)

    assert in_c(ij.export_c(centred, X, path=tmp_path / "m", self_test=True)) == "0 "
