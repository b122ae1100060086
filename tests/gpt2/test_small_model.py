"""Generation, checkpoints and failures, on a small random model that reads bytes."""

import json
import os
import shutil
import socket
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.models import gpt2
from iree.jax.models.lm.architectures.gpt2 import Gpt2

from helpers import normal, run_command

pytestmark = pytest.mark.exotic
CONFIG = {
    "n_layer": 2,
    "n_head": 2,
    "n_embd": 16,
    "n_inner": 24,
    "vocab_size": 257,
    "eos_token_id": None,
    "activation_function": "relu",
    "scale_attn_by_inverse_layer_idx": True,
    "tie_word_embeddings": False,
}
SHAPES = Gpt2(**CONFIG).shapes() | {"lm_head.weight": (257, 16)}
WEIGHTS = {
    name: normal(*shape, seed=seed, dtype=np.float16)
    for seed, (name, shape) in enumerate(SHAPES.items())
}


@jax.jit
def reference_logits(tokens):
    """The model without a cache, written apart from the one under test."""
    w = {name: jax.numpy.float32(array) for name, array in WEIGHTS.items()}

    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for i in range(2):
        qkv = (
            dense(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x)).reshape(-1, 3, 2, 8).swapaxes(0, 1)
        )
        mixed = jax.nn.dot_product_attention(*qkv, scale=8**-0.5 / (i + 1), is_causal=True)
        x += dense(f"h.{i}.attn.c_proj", mixed.reshape(-1, 16))
        x += dense(
            f"h.{i}.mlp.c_proj", jax.nn.relu(dense(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)))
        )
    return norm("ln_f", x) @ w["lm_head.weight"].T


@pytest.fixture
def folder(tmp_path):
    """A checkpoint in the less usual layout: sharded, prefixed, float16, without tokenizer.json."""
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    shards = {f"transformer.{name}": f"{len(name) % 2}.safetensors" for name in WEIGHTS}
    for shard in set(shards.values()):
        chosen = [key for key in shards if shards[key] == shard]
        save_file({key: WEIGHTS[key.partition(".")[2]] for key in chosen}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    # The characters that byte-level BPE writes the 256 bytes with.
    codes = [*range(33, 127), *range(161, 173), *range(174, 324)]
    pieces = [*map(chr, codes), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def text(length):
    return "".join(np.random.default_rng(length).choice(list("abcdefgh ijk"), length))


def test_each_row_of_a_batch_has_the_whole_context(folder):
    generator = gpt2.load(folder, batch_size=2)
    prompts = [text(length) for length in (1, 1024, 32, 700, 33)]
    for prompt, new in zip(prompts, generator.generate_tokens(prompts, 2000), strict=True):
        tokens = generator.tokenize(prompt) + new
        assert len(tokens) == 1025
        logits = np.asarray(reference_logits(np.int32(tokens[:-1])))[len(prompt) - 1 :]
        np.testing.assert_allclose(logits[np.arange(len(new)), new], logits.max(1), atol=1e-3)


@pytest.mark.conformance
def test_an_earlier_releases_module_reads_long_prompts_without_encode_two(folder):
    generator = gpt2.load(folder)
    expected, module = generator.generate_tokens([text(100)], 5), generator._procedures.module
    generator._procedures.module = SimpleNamespace(encode=module.encode, decode=module.decode)
    assert generator.generate_tokens([text(100)], 5) == expected


def test_generation_stops_at_the_end_of_text_and_follows_a_changed_checkpoint(folder):
    (tokens,) = gpt2.load(folder).generate_tokens(["abc"], 20)
    (folder / "config.json").write_text(json.dumps({**CONFIG, "eos_token_id": tokens[5]}))
    assert gpt2.load(folder).generate_tokens(["abc"], 20) == [tokens[: tokens.index(tokens[5])]]


def test_a_seed_repeats_and_streaming_agrees(folder):
    generator, warm = gpt2.load(folder), gpt2.Sampling(temperature=3, top_k=50, seed=1)
    first, second = generator.generate_tokens(["abc", "abc"], 30, warm)
    assert [first] == generator.generate_tokens(["abc"], 30, warm) != [second]
    streamed = "".join(generator.stream("abc", 30, warm))
    assert generator.generate(["abc"], 30, warm) == [streamed]


def test_interleaved_streams_are_refused(folder):
    generator = gpt2.load(folder)
    first, second = generator.stream("a"), generator.stream("b")
    next(first), next(second)
    with pytest.raises(ij.Error, match="Another generation"):
        next(first)


@pytest.mark.conformance
def test_a_damaged_cache_is_rebuilt(folder, empty_cache):
    expected = gpt2.load(folder).generate(["abc"], 5)
    (entry,) = (path for path in (empty_cache / "gpt2").iterdir() if path.is_dir())
    for path in sorted(entry.iterdir()):
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"\xff" * 8)
        assert gpt2.load(folder).generate(["abc"], 5) == expected


def assert_one_line(capsys, arguments, cause):
    assert main(["gpt2", "generate", *map(str, arguments)]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and cause in err


def test_bad_input_gives_one_line(folder, tmp_path, capsys):
    exported = tmp_path / "exported"
    gpt2.export(exported, folder)
    for arguments, cause in [
        ([""], "The prompt is empty"),
        (["a\udcff"], "not valid Unicode"),
        ([text(1025)], "has 1025 tokens, and the model reads 1 to 1024"),
        (["a", "--max-new-tokens=-1"], "max_new_tokens is -1"),
        (["a", "--top-p=2"], "top_p is 2"),
        (["a", "--weight-dtype=float16"], "exported with weight_dtype float32"),
    ]:
        assert_one_line(capsys, [*arguments, "--model", exported], cause)
    for name in ("gpt2.vmfb", "gpt2.irpa", "gpt2.json", "gpt2-tokenizer.json"):
        damaged = shutil.copytree(exported, tmp_path / f"damaged-{name}")
        os.truncate(damaged / name, 20)
        assert_one_line(capsys, ["a", "--model", damaged], f"{damaged / name} is")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "Unknown model"),
        ("config.json", "{", "config.json cannot be read"),
        ("config.json", '{"model_type": "bert"}', "is a bert model"),
        ("config.json", '{"n_head": 0}', "do not describe a model"),
        ("config.json", "{}", "has no weight"),
        ("0.safetensors", "cut", "0.safetensors cannot be read"),
        ("model.safetensors.index.json", None, "has no model.safetensors"),
        ("merges.txt", None, "has no tokenizer.json"),
    ],
)
def test_a_bad_checkpoint_gives_one_line(folder, capsys, name, content, cause):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    assert_one_line(capsys, ["a", "--model", folder], cause)


def test_no_network_gives_one_line(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        run = run_command("gpt2", "generate", "a", "--model=some/model", env=os.environ | hub)
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert "Cannot download config.json of some/model" in run.stderr


@pytest.mark.conformance
def test_finetuning_starts_from_the_models_loss_and_gives_a_checkpoint(folder, tmp_path):
    losses = gpt2.finetune("abc def", tmp_path / "new", folder, steps=300, learning_rate=0.02)
    tokens = np.int32(gpt2.load(tmp_path / "new").tokenize("abc def"))
    scores = jax.nn.log_softmax(reference_logits(tokens[:-1]))
    assert losses[0] == pytest.approx(-float(scores[np.arange(6), tokens[1:]].mean()), rel=1e-4)
    assert gpt2.load(tmp_path / "new").generate(["a"], 6) == ["bc def"]
    (again,) = gpt2.finetune("abc def", tmp_path / "newer", tmp_path / "new", steps=1)
    assert again < losses[-1]
    with pytest.raises(ij.Error, match="training starts from"):
        gpt2.finetune("abc", folder, folder)
