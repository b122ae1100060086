"""GPT-2 and DistilGPT2 as published. The first run downloads them."""

import functools
import pydoc_data.topics
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import training, training_program
from iree.jax.models.lm import kv_cache
from iree.jax.models.lm.source import Source

import c_programs
import systems
from checkpoints import read_config, read_tokenizer, read_weights
from helpers import ROOT, run_command

pytestmark = pytest.mark.exotic
PROMPTS = {"zero one two three four": " five six seven", "when in the course": " of a long"}
DISTILLED = "distilbert/distilgpt2"


def greedy_under_jit(name, prompt, count, **options):
    config = read_config(name)
    params = jax.device_put(read_weights(name))

    @functools.partial(jax.jit, donate_argnums=1, **options)
    def step(params, cache, tokens, start):
        hidden, cache = kv_cache.forward(config, params, cache, tokens[None], start[None])
        return config.logits(params, hidden[:, -1]).argmax(), cache

    cache = jax.tree.map(jnp.zeros_like, kv_cache.types(config, 1, config.n_positions + 1))
    tokens, start = list(prompt), 0
    for _ in range(count):
        token, cache = step(params, cache, np.int32(tokens[start:]), np.int32(start))
        start = len(tokens)
        tokens.append(int(token))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("count", [20, pytest.param(200, marks=pytest.mark.conformance)])
def test_prompts_alone_and_many_tokens_as_under_jit(count):
    generator = gpt2.load()
    assert generator.generate(list(PROMPTS), 3) == list(PROMPTS.values())
    (tokens,) = generator.generate_tokens(["when in the course"], count)
    assert tokens == greedy_under_jit(
        gpt2.DEFAULT_MODEL, generator.tokenize("when in the course"), count
    )


@pytest.mark.conformance
@pytest.mark.filterwarnings("ignore:.*backend and device argument")
@pytest.mark.parametrize("backend", ["cpu", "iree"])
def test_through_jit_on_a_backend_with_parameters_from_the_cpu(backend):
    tokenizer = read_tokenizer(gpt2.DEFAULT_MODEL)
    prompt = tokenizer.encode("zero one two three four")
    tokens = greedy_under_jit(gpt2.DEFAULT_MODEL, prompt, 3, backend=backend)
    assert "".join(tokenizer.pieces(tokens)) == " five six seven"


def test_the_older_tokenizer_files_give_the_same_tokens(tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(Source(gpt2.DEFAULT_MODEL).find(name), tmp_path)
    text = "It's  2 naïve 日本語\r\n\ttests.<|endoftext|> # 😀"
    old, new = (read_tokenizer(name).encode(text) for name in (str(tmp_path), gpt2.DEFAULT_MODEL))
    assert old == new and 50256 in new


@pytest.mark.exhaustive
def test_prompts_in_one_batch():
    assert gpt2.load(batch_size=2).generate(list(PROMPTS), 3) == list(PROMPTS.values())


def test_later_runs_of_the_command_need_no_compiler():
    without = ("jax", "iree.compiler", "huggingface_hub")
    gpt2.load()
    run = run_command(
        "gpt2", "generate", "zero one two three four", "--max-new-tokens=3", without=without
    )
    assert run.stdout == "zero one two three four five six seven\n"
    assert re.fullmatch(r"3 tokens, [\d.]+ tokens/s .*\n", run.stderr)


@pytest.mark.conformance
def test_an_exported_half_size_distilgpt2_runs_without_jax(tmp_path):
    export = run_command(
        "gpt2", "export", "-o", tmp_path, "--model", DISTILLED, "--weight-dtype=float16"
    )
    assert export.returncode == 0, export.stderr
    assert (tmp_path / "gpt2.irpa").stat().st_size < 0.52 * 4 * 82e6
    generator, prompt = gpt2.load(tmp_path), "The capital of France is"
    assert generator.generate_tokens([prompt], 8) == [
        greedy_under_jit(DISTILLED, generator.tokenize(prompt), 8)
    ]
    arguments = ("gpt2", "generate", prompt, "--max-new-tokens=8", "--model", tmp_path)
    run = run_command(*arguments, without=("jax", "iree.compiler", "huggingface_hub"))
    assert run.stdout == prompt + generator.generate([prompt], 8)[0] + "\n"


@pytest.mark.conformance
def test_the_example_in_c(tmp_path):
    assert main(["gpt2", "export", "--format=c", f"-o{tmp_path}"]) == 0
    sources = [ROOT / "examples/c/generate.c", ROOT / "examples/c/pool.c", "gpt2.c"]
    flags = [*c_programs.WARNINGS, *systems.SANITIZERS, "-pthread", "-I."]
    c_programs.run(["cc", *flags, *sources, "gpt2_kernels.o", "-lm"], cwd=tmp_path)
    tokenizer = read_tokenizer(gpt2.DEFAULT_MODEL)
    prompt = map(str, tokenizer.encode("zero one two three four"))
    tokens = c_programs.run(["./a.out", "gpt2.weights", "3", *prompt], cwd=tmp_path).split()
    assert "".join(tokenizer.pieces(map(int, tokens))) == " five six seven"


@pytest.mark.exhaustive
def test_int8_weights_keep_the_top_token(tmp_path):
    export = run_command("gpt2", "export", "-o", tmp_path, "--weight-dtype=int8")
    assert export.returncode == 0, export.stderr
    assert (tmp_path / "gpt2.irpa").stat().st_size < 0.36 * 4 * 124e6
    prose = " ".join(pydoc_data.topics.topics["objects"].split())
    tokens = np.int32(gpt2.load(tmp_path).tokenize(prose[:2000])[:300])
    module = ij.load(tmp_path / "gpt2.vmfb")
    found = [module.decode(token[None]).argmax() for token in tokens]

    config = read_config(gpt2.DEFAULT_MODEL)

    @jax.jit
    def top_tokens(params):
        cache = jax.tree.map(jnp.zeros_like, kv_cache.types(config, 1, config.n_positions + 1))
        hidden, _ = kv_cache.forward(config, params, cache, tokens[None], jnp.zeros(1, int))
        return config.logits(params, hidden[0]).argmax(-1)

    expected = top_tokens(read_weights(gpt2.DEFAULT_MODEL))
    assert np.equal(found, expected).mean() >= 0.97


@pytest.mark.exhaustive
def test_distilgpt2_learns_a_sentence_with_jaxs_losses(tmp_path):
    sentence = "The quick brown robot carried seven purple umbrellas across the frozen harbour."
    (tmp_path / "text").write_bytes(f"{sentence}\r\n\r\n".encode("utf-16"))
    options = ("-o", tmp_path / "new", "--model", DISTILLED, "--steps=10")
    run = run_command("gpt2", "finetune", tmp_path / "text", *options)
    assert run.returncode == 0, run.stderr
    generator = gpt2.load(tmp_path / "new")
    assert generator.generate(["The quick"]) == [sentence.removeprefix("The quick")]

    config = read_config(DISTILLED)
    tokens = np.int32([[*generator.tokenize(sentence), config.eos_token_id]])
    optimizer = training_program.optimizer(training.DEFAULT_LEARNING_RATE)

    @jax.jit
    def step(params, state):
        loss, grads = jax.value_and_grad(training_program.cross_entropy, 1)(
            config, params, tokens, np.int32([tokens.size])
        )
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    params = read_weights(DISTILLED)
    state = optimizer.init(params)
    for shown in re.findall(r"loss ([\d.]+)", run.stderr)[:3]:
        params, state, loss = step(params, state)
        assert float(shown) == pytest.approx(float(loss), abs=1e-3)
