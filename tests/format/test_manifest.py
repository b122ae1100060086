"""A manifest that was changed gives an ArtifactError, or no wrong number."""

import copy
import json
import random

import jax
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.format import envelope

from helpers import assert_close, normal

X, W = normal(3, 4), normal(4, 16)
JUNK = [None, True, -1, 10**30, 0.5, "", "b +", "a^99999", "\ud800", [], {}, [[]], {"kind": 1}]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    class Layer(ij.Program):
        w, calls = W, np.int32(0)

        def apply(self, x=ij.like({"rows": X}, shape="b, _", constraints=["b <= 9"])):
            self.calls += 1
            return [x["rows"] @ self.w, None]

    path = tmp_path_factory.mktemp("manifest") / "layer.vmfb"
    ij.export(Layer, weights="external").save(path)
    return path


def manifest_span(data):
    start = data.index(b'{"iree_jax_format"')
    return start, data.index(b"\0", start)


def with_manifest(original, text):
    """The module with another manifest and a checksum that fits. Its old one is made unfindable."""
    data = original.read_bytes()
    changed = data.replace(b'{"iree_jax_format"', b'{"iree_jax_former"') + text.encode() + b"\0"
    return beside(original, envelope.seal(changed, envelope.unseal(data, "")[1]))


def beside(original, data):
    path = original.with_suffix(".changed")
    path.write_bytes(data)
    return path


def manifest_of(original):
    data = original.read_bytes()
    return json.loads(data[slice(*manifest_span(data))])


def compact(manifest):
    return json.dumps(manifest, separators=(",", ":"))


def test_any_changed_byte_is_noticed(original):
    data, rng = original.read_bytes(), random.Random(0)
    for _ in range(500):
        position = rng.randrange(*manifest_span(data))
        new = rng.choice([b"", b"00", bytes([data[position] ^ rng.randrange(1, 256)])])
        with pytest.raises(ij.ArtifactError, match=r"layer\.changed"):
            ij.load(beside(original, data[:position] + new + data[position + 1 :]))


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_any_changed_field_is_refused_or_harmless(original):
    manifest, rng, outcomes = manifest_of(original), random.Random(0), []
    for _ in range(1000):
        changed = copy.deepcopy(manifest)
        node, key = rng.choice(list(places(changed))[3:])
        # Another name for a thing is no damage: it makes another signature.
        junk = [j for j in JUNK if not (key == "name" and isinstance(j, str))]
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(junk)
        path = with_manifest(original, compact(changed))
        try:
            for procedure in ij.inspect(path).procedures.values():
                result = ij.load(path).apply(**procedure.arguments([X]))
                assert_close(procedure.leaves(result), X @ W)
        except (ij.ArtifactError, ij.SignatureError):  # The second for another argument's shape.
            outcomes.append("refused")
        else:
            outcomes.append("right")
    assert 500 < outcomes.count("refused") < 1000


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ('{"kind":"list","children":[' * 65 + "]}" * 65, "more than 64 deep"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ('"' + "x" * 2**24 + '"', "longer than 16,777,216 bytes"),
    ],
    ids=["deep", "very deep", "long"],
)
def test_a_manifest_beyond_the_limits(original, result, message):
    manifest = manifest_of(original)
    manifest["procedures"][0]["result"] = "RESULT"
    with pytest.raises(ij.ArtifactError, match=message):
        ij.load(with_manifest(original, compact(manifest).replace('"RESULT"', result)))


def test_what_is_exported_stays_within_the_limits(tmp_path):
    tree = X
    for _ in range(64):
        tree = [tree]
    ij.export(lambda x: x, tree).save(tmp_path / "deep.vmfb")
    assert jax.tree.structure(ij.load(tmp_path / "deep.vmfb")(tree)) == jax.tree.structure(tree)
    with pytest.raises(ij.SignatureError, match="more than 64 containers deep"):
        ij.export(lambda x: [x], tree)
