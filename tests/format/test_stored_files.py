"""Files of each format version, as it was released, still open. Never write them anew."""

import numpy as np
import pytest
from iree.runtime import version

import iree.jax as ij
from iree.jax.format import envelope, trees
from iree.jax.models import lm
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generator import Settings
from iree.jax.runtime import cpu, weights

from helpers import ROOT

COUNTER = ROOT / "tests/fixtures/format1/counter.vmfb"


def test_format_1():
    manifest, weights_id = envelope.unseal(COUNTER.read_bytes(), COUNTER.name)
    (add,) = manifest.procedures
    assert (manifest.name, add.name, manifest.target.name) == ("counter", "add", "vmvx")
    assert trees.unflatten(add.parameters[0].tree, iter("a")) == {"times": ["a"], "unused": None}
    assert {path: str(spec) for path, spec in manifest.state.items()} == {"total": "float32[3]"}
    stored = dict(weights.open_beside(COUNTER, manifest.weights, weights_id).items())
    assert np.frombuffer(stored["params$0"].file_view, np.float32).tolist() == [1, 2, 3]
    # The code in it is IREE's, and runs on the release that it was compiled with.
    if manifest.producer["iree"] == version.VERSION:
        assert ij.load(COUNTER).add({"times": [2], "unused": None}).total.tolist() == [12, 24, 36]


def test_weights_with_a_checksum():
    path = ROOT / "tests/fixtures/checksum/counter.vmfb"
    manifest, weights_id = envelope.unseal(path.read_bytes(), path.name)
    stored = dict(weights.open_beside(path, manifest.weights, weights_id).items())
    assert "iree_jax$checksum" in stored
    if manifest.producer["iree"] == version.VERSION:
        assert ij.load(path).add(2).tolist() == [2, 4, 6]


def test_a_state_of_format_1():
    class Counter(ij.Program):
        total = np.zeros(3, np.float32)

        def clear(self):
            self.total *= 0

    counter = Counter()
    ij.load_state(counter, COUNTER.with_suffix(".safetensors"))
    assert counter.total.tolist() == [12, 24, 36]


def test_a_manifest_of_format_1_with_symbolic_sizes():
    (main,) = ij.inspect(COUNTER.with_name("pairs.vmfb")).procedures.values()
    assert list(map(str, main.inputs + main.outputs)) == ["x: float32[2*n]", "result: float32[n,2]"]
    assert main.constraints == ("8 >= n",)


def test_format_3_with_a_callback_and_a_print(capsys):
    path = ROOT / "tests/fixtures/format3/imports.vmfb"
    info = ij.inspect(path)
    assert info.callbacks["scale"].signatures == ("(x: float32[n], by: float32[]) -> float32[n]",)
    if info.producer["iree"] == version.VERSION:
        module = ij.load(path, callbacks={"scale": lambda x, by: x * by})
        assert (module([1, 2]).tolist(), capsys.readouterr().out) == ([4, 7], "sum 9.0\n")


def test_format_2_with_variants_a_fixed_leaf_and_packed_weights():
    path = ROOT / "tests/fixtures/format2/listed.vmfb"
    info = ij.inspect(path)
    assert info.procedures["add"].sizes == ({"n": 2}, {})
    assert "$constant0: uint8[2]" in map(str, info.weights)
    if info.producer["iree"] == version.VERSION:
        module = ij.load(path)
        ij.load_state(module, path.with_suffix(".safetensors"))
        assert module.add({"how": "max", "x": [1, 3]}).tolist() == [10, -20, 30]
        assert module.add({"x": [1]}).tolist() == [11, -22, 33]
        with pytest.raises(ij.SignatureError, match="fixed at export as 'max'"):
            module.add({"how": "min", "x": [1]})


def test_a_module_with_levels_and_a_self_test():
    path = COUNTER.with_name("levels.vmfb")
    info = ij.inspect(path)
    assert (len(info.cpu_levels), info.has_self_test) == (2, True)
    assert [x.writes_state for x in info.procedures.values()] == [True, False]
    if info.producer["iree"] == version.VERSION and cpu.architecture() == "x86_64":
        assert ij.self_test(path).compared == 6


def test_a_language_models_folder_of_format_1():
    folder = COUNTER.with_name("lm")
    settings = Folder(folder, "lm").read_settings(Settings)
    assert (settings.context, settings.end_tokens, settings.weight_dtype) == (64, [256], "int4")
    info = ij.inspect(folder / "lm.vmfb")
    if info.producer["iree"] == version.VERSION and cpu.architecture() == "x86_64":
        generator = lm.load(folder)
        assert generator.generate_tokens(["Hi there"], 3) == [[33, 194, 249]]
        assert generator.tokenize_chat([{"role": "user", "content": "Hi"}]).count(256) == 1


def test_a_language_models_folder_of_format_2():
    folder = ROOT / "tests/fixtures/format2/lm"
    settings = Folder(folder, "lm").read_settings(Settings)
    assert (settings.end_tokens, settings.chat_end_tokens) == ([7], [256])
    assert settings.decoding == {"do_sample": True, "top_k": 1, "max_new_tokens": 3}
    info = ij.inspect(folder / "lm.vmfb")
    if info.producer["iree"] == version.VERSION and cpu.architecture() == "x86_64":
        assert lm.load(folder).generate_tokens(["Hi there"]) == [[79, 257]]
