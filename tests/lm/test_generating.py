"""A small random Llama, from its checkpoint to the command and to C."""

import functools
import io
import json
import os
import shutil
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.models import lm
from iree.jax.models.lm import config_files, kv_cache, weight_files
from iree.jax.models.lm.architectures import experts
from iree.jax.models.lm.chat_template import ChatTemplate
from iree.jax.models.lm.source import Source

import c_programs
import checkpoints
from checkpoints import EXPERTS, LLAMA
from helpers import needs_vulkan, run_command

pytestmark = pytest.mark.exotic
HELLO = [{"role": "user", "content": "Hello"}]
WITHOUT_JAX = "jax", "iree.compiler", "huggingface_hub"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("llama"), dtype="bfloat16", shards=2)


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    lm.export(folder := tmp_path_factory.mktemp("exported"), checkpoint)
    return folder


def logits_of_jax(checkpoint, tokens):
    model = config_files.read(source := Source(str(checkpoint)))

    @jax.jit
    def run(params, tokens):
        cache = jax.tree.map(jnp.zeros_like, kv_cache.types(model, 1, len(tokens)))
        hidden, _ = kv_cache.forward(model, params, cache, tokens[None], jnp.zeros(1, int))
        return model.logits(params, hidden[0])

    return np.asarray(run(weight_files.read(source, model), np.int32(tokens)))


@pytest.mark.parametrize("length", [1, 300])
def test_the_greedy_text_is_jaxs(length, checkpoint, exported):
    generator, prompt = lm.load(exported), ("The quick brown fox. " * 20)[:length]
    (found,) = generator.generate_tokens([prompt], 12)
    expected = logits_of_jax(checkpoint, generator.tokenize(prompt) + found[:-1]).argmax(1)
    assert len(found) == 12 and found == expected[length - 1 :].tolist()


@pytest.mark.parametrize(
    ("dtype", "error"), [("int4", 0.5), pytest.param("int8", 0.05, marks=pytest.mark.conformance)]
)
def test_quantised_weights_stay_near(dtype, error, checkpoint, tmp_path):
    lm.export(tmp_path, checkpoint, weight_dtype=dtype, context=100)
    module, tokens = ij.load(tmp_path / "lm.vmfb"), np.arange(70, dtype=np.int32)
    found = np.stack([module.prefill(tokens[:-1], 0), module.decode(69, 69)])
    expected = logits_of_jax(checkpoint, tokens)[-2:]
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_a_chat_reads_only_what_is_new(exported):
    generator, lengths = lm.load(exported), []
    prefill = generator._procedures.module.prefill
    generator._procedures.module.prefill = lambda x, start: (
        lengths.append(len(x)) or prefill(x, start)
    )
    generator.chat(HELLO, 3)
    messages = [*HELLO, {"role": "assistant", "content": "Yes"}, {"role": "user", "content": "So"}]
    reply = generator.chat(messages, 8)
    assert sum(lengths) <= len(generator.tokenize_chat(messages))
    assert reply == lm.load(exported).chat(messages, 8) == generator.chat(messages, 8)
    assert lengths[-1] == 1


def test_the_context_bounds_a_text(exported):
    generator = lm.load(exported)
    assert len(generator.generate_tokens(["a" * 398], 50)[0]) == 3
    for call in (lambda: generator.generate(["a" * 401]), lambda: generator.chat(HELLO * 40)):
        with pytest.raises(ij.Error, match="tokens, and the model reads 1 to 400"):
            call()
    module = ij.load(exported / "lm.vmfb")
    for token, position in [(0, 400), (0, -1), (264, 0)]:
        assert np.isnan(module.decode(token, position)).all()


def test_the_commands_run_an_exported_folder_without_jax(exported):
    run = functools.partial(run_command, without=WITHOUT_JAX)
    generator = lm.load(exported)
    generated = run("generate", exported, "Hi", "--max-new-tokens", 9, encoding="utf-8")
    assert generated.stdout.split() == ("Hi" + "".join(generator.stream("Hi", 9))).split()
    assert "9 tokens" in generated.stderr
    chatted = run(
        "chat", exported, "--max-new-tokens", 5, input="\ufeffHello\r\n\n", encoding="utf-8"
    )
    assert chatted.stdout.split() == "".join(generator.stream_chat(HELLO, 5)).split()
    too_long = run("chat", exported, input="a" * 500)
    assert too_long.returncode == 1 and "reads 1 to 400" in too_long.stderr


@needs_vulkan
def test_the_command_chats_on_vulkan_as_on_a_cpu(checkpoint):
    options = "--weight-dtype", "float16", "--max-new-tokens", 5, "--temperature", 0
    replies = [
        run_command("chat", checkpoint, *options, "--target", x, input="Hello\n", encoding="utf-8")
        for x in ("host", "vulkan")
    ]
    assert [reply.returncode for reply in replies] == [0, 0], replies
    assert replies[0].stdout == replies[1].stdout


def test_a_checkpoint_is_compiled_once(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(ij, "cache_dir", lambda: tmp_path)
    steps = []
    first, second = (lm.load(checkpoint, on_progress=steps.append) for _ in range(2))
    assert first.generate(["Hi"], 4) == second.generate(["Hi"], 4)
    assert [step.split()[0] for step in steps] == ["Reading", "Compiling"]


def with_files(checkpoint, folder, **files):
    checkpoints.write_json(shutil.copytree(checkpoint, folder), **files)
    return folder


def test_the_checkpoints_sampling_applies_unless_another_is_given(
    checkpoint, exported, tmp_path, capsys
):
    own = {"do_sample": True, "temperature": 5.0, "top_p": 0.9, "max_new_tokens": 9}
    lm.export(tmp_path, with_files(checkpoint, tmp_path / "model", generation_config=own))
    warm, plain = lm.load(tmp_path), lm.load(exported)
    assert len({warm.chat(HELLO) for _ in range(4)}) > 1
    assert warm.chat(HELLO, sampling=lm.Sampling(temperature=0)) == plain.chat(HELLO, 9)

    def printed(folder, *options):
        assert main(["generate", str(folder), "Hi", "--seed=3", *options]) == 0
        return capsys.readouterr().out[2:-1]

    assert [printed(tmp_path)] == plain.generate(["Hi"], 9, lm.Sampling(5.0, 50, 0.9, 3))
    assert [printed(tmp_path, "--top-k=9")] == plain.generate(["Hi"], 9, lm.Sampling(5, 9, 0.9, 3))
    assert [printed(exported)] == plain.generate(["Hi"])


def test_a_chat_also_ends_at_the_tokenizers_end_token(checkpoint, exported, tmp_path):
    plain, template = lm.load(exported), "{{ messages[0].content }}"
    (tokens,) = plain.generate_tokens(["Hello"], 12)
    end = next(token for token in tokens[1:] if checkpoints.PIECES[token % 257] not in "Hello")
    settings = {"eos_token": checkpoints.PIECES[end], "chat_template": template}
    lm.export(tmp_path, with_files(checkpoint, tmp_path / "model", tokenizer_config=settings))
    generator = lm.load(tmp_path)
    assert len(list(generator.stream_chat(HELLO, 12))) == tokens.index(end)
    assert generator.generate_tokens(["Hello"], 12) == [tokens]


def test_the_command_and_chat_pass_variables_to_the_template(
    exported, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(exported, tmp_path / "model")
    text = "{{ tools[0].name }} {{ thinks is false }} {{ mood }}"
    settings = json.loads((folder / "lm.json").read_text()) | {"chat_template": {"tool_use": text}}
    checkpoints.write_json(folder, lm=settings, tools=[{"name": "add"}])
    generator = lm.load(folder)
    reply = generator.chat(HELLO, 9, tools=[{"name": "add"}], thinks=False, mood="calm")
    assert [reply] == generator.generate(["add True calm"], 9)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    options = f"--tools={folder / 'tools.json'}", "--variable=thinks=false", "--variable=mood=calm"
    assert main(["chat", str(folder), "--max-new-tokens=9", *options]) == 0
    assert capsys.readouterr().out == reply + "\n"


def test_only_the_chosen_experts_are_read(tmp_path):
    model = checkpoints.write(tmp_path / "model", EXPERTS, "bfloat16")
    lm.export(tmp_path, model, weight_dtype="int8", context=100)
    stored = ij.inspect(tmp_path / "lm.vmfb").weights
    stacks = [x for x in stored if x.shape[0] == EXPERTS["num_experts"] and len(x.shape) > 2]
    # Two layers have two stacks each, with bfloat16 scales, and no other copy.
    assert sorted(x.dtype for x in stacks) == ["int8"] * 4 + ["uint16"] * 4
    assert all("$packed" in x.path for x in stacks)

    def expert(number, rows):
        jax.debug.callback(lambda number: used.append(int(number)), number)
        return rows * number

    for chosen in np.int32([[4, 1]]), np.int32([[4, 1], [0, 4]] * 9):
        used, x = [], np.arange(3.0 * len(chosen), dtype="f").reshape(-1, 3)
        found = jax.jit(experts.outputs, static_argnums=0)(expert, x, chosen)
        np.testing.assert_array_equal(found, x[:, None] * chosen[..., None])
        jax.effects_barrier()
        assert sorted(used) == ([1, 4] if len(chosen) == 1 else [0, 1, 4, 4])


def c_example(model, folder):
    """A function that runs it on "Hello"."""
    library = lm.export_c(folder, model)
    files = "lm_example.c", library.source, library.kernels
    c_programs.run(["cc", *c_programs.WARNINGS, "-fopenmp", *files, "-lm"], cwd=folder)

    def run(count, seed=0):
        command = [folder / "a.out", library.weights, str(count), *map(str, [39, 68, 75, 75, 78])]
        return [*map(int, c_programs.run(command, env=os.environ | {"SEED": str(seed)}).split())]

    return run


def test_the_c_example_has_the_checkpoints_penalty_and_end(checkpoint, exported, tmp_path):
    penalized = lm.Sampling(temperature=0, repetition_penalty=0.5)
    (tokens,) = lm.load(exported).generate_tokens(["Hello"], 12, penalized)
    assert [tokens] != lm.load(exported).generate_tokens(["Hello"], 12)
    end = list(dict.fromkeys(tokens))[-1]
    own = {"repetition_penalty": 0.5, "eos_token_id": [end]}
    run = c_example(with_files(checkpoint, tmp_path / "model", generation_config=own), tmp_path)
    assert run(12) == tokens[: tokens.index(end)]


@pytest.mark.conformance
@pytest.mark.parametrize("cut", [{"top_k": 3}, {"top_k": 8, "top_p": 0.5}, {"min_p": 0.7}])
def test_the_c_example_samples_from_the_same_tokens(cut, checkpoint, exported, tmp_path):
    own = {"do_sample": True, "temperature": 2.0, **cut}
    run = c_example(with_files(checkpoint, tmp_path / "model", generation_config=own), tmp_path)
    rows = lm.load(exported).generate_tokens(["Hello"] * 300, 1, lm.Sampling(2.0, seed=0, **cut))
    assert {tuple(run(1, seed)) for seed in range(80)} == set(map(tuple, rows))


@pytest.mark.conformance
def test_an_export_holds_no_copy_of_the_checkpoint(tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 3}
    model = checkpoints.write(tmp_path / "model", LLAMA | sizes)
    tracemalloc.start()
    lm.export(tmp_path / "out", model, weight_dtype="int4")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.35 * (model / "model.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("file", "settings", "cause"),
    [
        ("config", {"model_type": "gemma"}, "'gemma', which iree-jax does not implement"),
        ("config", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("config", {"rope_scaling": {"rope_type": "longrope"}}, "'longrope' is not implemented"),
        ("config", {"rope_scaling": {"rope_type": "linear"}}, "needs a factor"),
        ("config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("config", {"hidden_act": "mish"}, "mish"),
        ("config", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("config", {"hidden_size": "32"}, "hidden_size"),
        ("config", {"model_type": "mistral", "sliding_window": 0}, "sliding_window"),
        ("config", {"model_type": "qwen2"}, "no weight layers.0.self_attn.q_proj.bias"),
        (
            "config",
            {"model_type": "gemma3_text", "attn_logit_softcapping": 50.0},
            "attn_logit_soft",
        ),
        ("config", {"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirect"),
        ("config", {"model_type": "gemma3", "text_config": {"is_causal": False}}, "is_causal"),
        ("config", {"model_type": "phi3", "rope_scaling": {"type": "linear"}}, "'linear' is not"),
        ("config", {"model_type": "phi3", "partial_rotary_factor": 0.4}, "partial_rotary_factor"),
        ("config", {"model_type": "smollm3", "no_rope_layers": [1]}, "no_rope_layers"),
        ("config", EXPERTS | {"num_experts_per_tok": 7}, "num_experts_per_tok"),
        ("config", EXPERTS, "no weight layers.0.mlp.experts.0.gate_proj.weight"),
        ("generation_config", {"num_beams": 4}, "num_beams"),
        ("generation_config", {"do_sample": True, "typical_p": 0.9}, "typical_p"),
        ("generation_config", {"repetition_penalty": 0}, "repetition_penalty"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(file, settings, cause, checkpoint, tmp_path):
    model = shutil.copytree(checkpoint, tmp_path / "model")
    checkpoints.write_json(model, **{file: LLAMA | settings})
    with pytest.raises(ij.ArtifactError, match=cause):
        lm.export(tmp_path / "out", model)
    assert not (tmp_path / "out").exists()


def test_wrong_options_and_damaged_files_are_refused(checkpoint, exported, tmp_path):
    with pytest.raises(ij.Error, match="reads at most 400"):
        lm.export(tmp_path, checkpoint, context=401)
    with pytest.raises(ij.Error, match="weight_dtype is 'int3'"):
        lm.load(checkpoint, "int3")
    with pytest.raises(ij.Error, match="exported with weight_dtype float32"):
        lm.load(exported, "int4")
    shard = shutil.copytree(checkpoint, tmp_path / "cut") / "part1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ij.ArtifactError, match=r"part1\.safetensors cannot be read"):
        lm.export(tmp_path, shard.parent)


def test_a_context_that_needs_longropes_long_factor_is_refused(tmp_path):
    rope = {"type": "longrope", "short_factor": [1] * 4, "long_factor": [2] * 4}
    config = {"model_type": "phi3", "original_max_position_embeddings": 100, "rope_scaling": rope}
    with pytest.raises(ij.Error, match=r"at most 100 tokens\. A longer text needs the long_factor"):
        lm.load(checkpoints.write(tmp_path, LLAMA | config), context=101)


def test_a_damaged_tokenizer_is_refused(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "damaged") / "lm-tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b'"a"', b'"c"', 1))
    with pytest.raises(ij.ArtifactError, match=r"tokenizer\.json is missing or damaged.*checksum"):
        lm.load(path.parent)


def test_a_model_without_a_template_cannot_chat(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "plain")
    settings = json.loads((folder / "lm.json").read_text())
    checkpoints.write_json(folder, lm=settings | {"chat_template": None})
    with pytest.raises(ij.Error, match="no chat template"):
        lm.load(folder).chat(HELLO)


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", HELLO, "Roles must alternate"),
        ("{{ messages.append(1) }}", HELLO, "unsafe"),
        ("{{ messages.__class__.__mro__ }}", HELLO, "unsafe"),
        ("{% if %}", HELLO, "cannot be read"),
        ("", "Hello", "Expected a list of messages"),
        ("", [], "Expected a list of messages"),
    ],
)
def test_a_template_stays_in_its_sandbox_and_may_refuse(template, messages, cause):
    with pytest.raises(ij.Error, match=cause):
        ChatTemplate(template, {}).prompt(messages)


def test_a_message_is_text_and_no_template():
    template = "{% generation %}{{ messages[0].content }}{% endgeneration %}{{ '<é' | tojson }}"
    messages = [{"role": "user", "content": "{{ 6 * 7 }}"}]
    assert ChatTemplate(template, {}).prompt(messages) == '{{ 6 * 7 }}"<é"'
