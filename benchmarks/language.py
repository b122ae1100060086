"""SmolLM2-135M by `lm.export`, beside llama.cpp with weights of the same size."""

import ctypes
import functools
import json
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp
import machine
import numpy as np
import safetensors.flax
from contest import Row, Table, in_turns, new_folder, ratio
from gpt2_contests import PROSE
from huggingface_hub import hf_hub_download
from page import times
from scipy.special import log_softmax

import iree.jax as ij
from iree.jax.models import lm

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXT, _SHORT, _LONG, _COMPARED = 2048, 128, 1500, 200
_CONFIG = json.loads(Path(hf_hub_download(_MODEL, "config.json")).read_text())
_QUIET = llama_cpp.llama_log_callback(lambda *_: None)
llama_cpp.llama_log_set(_QUIET, None)

# Reads tokens from a position on, forgets all later ones, and gives the next token's logits.
Reader = Callable[[list[int], int], np.ndarray]


@functools.cache
def _unquantized() -> Path:
    """The checkpoint as a GGUF file in float32, with no tokenizer."""
    writer = gguf.GGUFWriter(path := new_folder() / "float32.gguf", "llama")
    settings = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "head_count": "num_attention_heads",
        "head_count_kv": "num_key_value_heads",
        "layer_norm_rms_eps": "rms_norm_eps",
        "rope_freq_base": "rope_theta",
        "vocab_size": "vocab_size",
    }
    for theirs, published in settings.items():
        getattr(writer, f"add_{theirs}")(_CONFIG[published])
    writer.add_tokenizer_model("none")
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, _CONFIG["num_hidden_layers"])
    half = _CONFIG["hidden_size"] // _CONFIG["num_attention_heads"] // 2
    weights = safetensors.flax.load_file(hf_hub_download(_MODEL, "model.safetensors"))
    for name, stored in weights.items():
        weight = np.asarray(stored, np.float32)
        if "q_proj" in name or "k_proj" in name:
            # Its RoPE pairs neighbours, where the checkpoint's pairs the two halves of a head.
            weight = weight[np.arange(len(weight)).reshape(-1, 2, half).mT.ravel()]
        writer.add_tensor(f"{renamed[name.removesuffix('.weight')]}.weight", weight)
    for part in "header", "kv_data", "tensors":
        getattr(writer, f"write_{part}_to_file")()
    writer.close()
    return path


def _llama_cpp(kind: str | None) -> Reader:
    path = _unquantized().with_stem(kind) if kind else _unquantized()
    if kind:
        wanted = llama_cpp.llama_model_quantize_default_params()
        wanted.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(_unquantized()), bytes(path), ctypes.byref(wanted)):
            raise RuntimeError(f"llama.cpp cannot write {kind}")
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = _CONTEXT, *[machine.cores()] * 2
    context = llama_cpp.llama_init_from_model(model, settings)

    def read(tokens: list[int], start: int) -> np.ndarray:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), 0, start, -1)
        array = np.ctypeslib.as_ctypes(np.array(tokens, np.int32))
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama.cpp cannot read the tokens")
        logits = llama_cpp.llama_get_logits_ith(context, -1)
        return np.array(np.ctypeslib.as_array(logits, [_CONFIG["vocab_size"]]))

    return read


def _ours(folder: Path) -> Reader:
    module = ij.load(folder / "lm.vmfb")
    return lambda tokens, start: (
        module.prefill(np.int32(tokens), start) if tokens[1:] else module.decode(tokens[0], start)
    )


def _log_probabilities(read: Reader, text: tuple[int, ...]) -> np.ndarray:
    return log_softmax(np.float64([read([x], i) for i, x in enumerate(text[:_COMPARED])]), -1)


@functools.cache
def _exact(text: tuple[int, ...]) -> np.ndarray:
    return _log_probabilities(_llama_cpp(None), text)


def _row(weight_dtype: str, kind: str) -> Row:
    lm.export(folder := new_folder(), _MODEL, weight_dtype=weight_dtype, context=_CONTEXT)
    text = tuple(lm.load(str(folder)).tokenize(PROSE[:4000]) * 3)
    readers, exact = (_ours(folder), _llama_cpp(kind)), _exact(text)
    ours, theirs = ((np.exp(exact) * (exact - _log_probabilities(x, text))).sum() for x in readers)

    def race(start: int, stop: int) -> tuple[float, float]:
        """Our tokens in a second, and our speed-up."""
        tokens = list(text[start:stop])
        found = in_turns({read: functools.partial(read, tokens, start) for read in readers})
        return len(tokens) / np.median(found[readers[0]]), ratio(*map(found.get, readers[::-1]))

    races = {"Prefill": race(0, _SHORT), "Decode": race(_SHORT, _SHORT + 1)}
    for read in readers:
        read(list(text[:_LONG]), 0)
    races[f"Decode after {_LONG:,} tokens"] = race(_LONG, _LONG + 1)
    cells = {name: f"{rate:,.0f}/s, {times(speedup)}" for name, (rate, speedup) in races.items()}
    ratios = {"prefill": races["Prefill"][1], "decode": races["Decode"][1]}
    return Row(cells | {"KL divergence": times(ours / theirs)}, ratios)


TABLE = Table()
TABLE.add("SmolLM2-135M in int8, beside Q8_0", _row, "int8", "Q8_0")
TABLE.add("SmolLM2-135M in int4, beside Q4_0", _row, "int4", "Q4_0")
