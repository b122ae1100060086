"""Each architecture and setting gives the logits and the greedy text of transformers."""

import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import iree.jax as ij
from iree.jax.models import lm
from iree.jax.models.lm import tokenizer_files
from iree.jax.models.lm.chat_template import ChatTemplate
from iree.jax.models.lm.sampling import GREEDY
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer

import checkpoints
from checkpoints import EXPERTS, LLAMA
from helpers import ROOT, assert_close

pytestmark = pytest.mark.transformers

PROMPT = "Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich, 1 2 3. " * 2
MESSAGES = [
    {"role": "user", "content": "Name a prime."},
    {"role": "assistant", "content": "Seven."},
    {"role": "user", "content": "What is the capital of <France> & Spain?"},
]
SLIDING = {"use_sliding_window": True, "sliding_window": 20}
TRAINED = {"factor": 4.0, "original_max_position_embeddings": 100}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 20}
LINEAR = {"rope_type": "linear", "factor": 8.0}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.5, 2.5], "long_factor": [2.0, 5.0, 9.0]}
SMALL = {
    "llama, in shards of bfloat16": (
        {"attention_bias": True, "mlp_bias": True, "rope_scaling": TRAINED | LLAMA3},
        {"dtype": "bfloat16", "shards": 3},
    ),
    "llama, tied and with a penalty": (
        {"tie_word_embeddings": True, "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"generation_config": {"repetition_penalty": 1.3, "eos_token_id": [7, 256]}},
    ),
    "mistral": (
        {"model_type": "mistral", "sliding_window": 30, "head_dim": 12},
        {"dtype": "float16"},
    ),
    "qwen2": (
        {"model_type": "qwen2", "max_window_layers": 1, "rope_theta": 500.0, **SLIDING},
        {"generation_config": {"do_sample": True, "min_p": 0.1}},
    ),
    "qwen3": (
        {
            "model_type": "qwen3",
            "head_dim": 16,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 300.0, **TRAINED},
            **SLIDING,
        },
        {},
    ),
    "gemma3_text": (
        {
            "model_type": "gemma3_text",
            "tie_word_embeddings": False,
            "final_logit_softcapping": 5.0,
            "layer_types": ["full_attention", "sliding_attention"],
            "rope_parameters": {
                "full_attention": {"rope_theta": 900.0, **LINEAR},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
            **GEMMA,
        },
        {"dtype": "bfloat16"},
    ),
    "gemma3, with the older fields": (
        {
            "model_type": "gemma3",
            "text_config": LLAMA
            | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_scaling": LINEAR}
            | GEMMA,
            "vision_config": {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1},
        },
        {"prefix": "language_model.model."},
    ),
    "phi3": (
        {
            "model_type": "phi3",
            "pad_token_id": None,
            "sliding_window": 30,
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 200,
            "rope_scaling": LONGROPE,
        },
        {},
    ),
    "smollm3": (
        {"model_type": "smollm3", "pad_token_id": None, "no_rope_layer_interval": 2, **SLIDING},
        {},
    ),
    "qwen3_moe": (EXPERTS | {"norm_topk_prob": True}, {"dtype": "bfloat16", "shards": 2}),
    "qwen3_moe, stacked and with a dense layer": (
        EXPERTS | {"decoder_sparse_step": 2, **SLIDING},
        {"stacked": True},
    ),
}


@pytest.fixture(scope="module")
def oracle():
    command = [ROOT / ".venv-transformers/bin/python", Path(__file__).with_name("oracle.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def ask(model, messages, **variables):
            request = {"model": str(model), "prompt": PROMPT, "messages": messages, "count": 25}
            print(json.dumps(request | {"variables": variables}), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield ask


def compare(model, expected, folder):
    lm.export(folder, model)
    generator = lm.load(folder)
    assert generator.tokenize(PROMPT) == expected["tokens"]
    logits = ij.load(folder / "lm.vmfb").prefill(np.int32(expected["tokens"]), 0)
    assert_close(logits, np.float32(expected["logits"]), 3e-4)
    # transformers includes the end token.
    (found,), wanted = generator.generate_tokens([PROMPT], 25, GREEDY), expected["continuation"]
    assert found == wanted or (len(wanted) < 25 and found == wanted[:-1])
    return generator


@pytest.mark.parametrize("name", SMALL)
def test_small_random_models(name, oracle, tmp_path):
    settings, options = SMALL[name]
    model = checkpoints.write(tmp_path / "model", LLAMA | settings, **options)
    expected = oracle(model, MESSAGES)
    assert compare(model, expected, tmp_path / "out").tokenize_chat(MESSAGES) == expected["chat"]


def test_tools_documents_and_variables_reach_the_template(oracle, tmp_path):
    text = (
        "{{ tools | tojson(indent=1) }}{{ documents | tojson }}{{ messages | tojson }}"
        "{{ enable_thinking }}{{ eos_token }}{{ add_generation_prompt }}"
    )
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": text}]
    model = checkpoints.write(tmp_path, tokenizer_config={"chat_template": named})
    messages = [*MESSAGES, {"role": "assistant", "tool_calls": [{"function": {"name": "now"}}]}]
    variables = {"documents": [{"text": "<é>"}], "enable_thinking": False, "eos_token": "End"}
    folded = tokenizer_files.read(source := Source(str(model)))
    template = ChatTemplate(tokenizer_files.read_chat_template(source, folded), {"eos_token": ""})
    tools = runpy.run_path(str(Path(__file__).with_name("chat_tools.py")))["ALL"]
    expected = Tokenizer(folded.tokenizer).pieces(oracle(model, messages, **variables)["chat"])
    assert template.prompt(messages, tools=tools, **variables) == "".join(expected)


def test_a_pretrained_llama(oracle, tmp_path):
    expected = oracle(model := "HuggingFaceTB/SmolLM2-135M-Instruct", MESSAGES)
    generator = compare(model, expected, tmp_path)
    assert generator.tokenize_chat(MESSAGES) == expected["chat"]
    assert generator.chat(MESSAGES, 25, GREEDY) == expected["reply"]


def test_a_pretrained_gpt2(oracle, tmp_path):
    compare(model := "distilbert/distilgpt2", oracle(model, None), tmp_path)
