"""From a checkpoint to a compiled folder or a C library."""

import importlib.resources
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models.lm import config_files, decoding, tokenizer_files, weight_files
from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generator import STEM, Settings
from iree.jax.models.lm.origins import Origin
from iree.jax.models.lm.program import language_model
from iree.jax.models.lm.source import Source

_DEFAULT_CONTEXT = 2048
_INTEGERS = "int8", "int4"


def export(
    folder: Path,
    name: str,
    revision: str | None,
    dtype: str,
    context: int | None,
    target: str | ij.Target,
    on_progress: Callable[[str], None],
) -> Origin:
    on_progress(f"Reading {name}")
    model = config_files.read(source := Source(name, revision))
    context = _context(model, context)
    ends, own = config_files.read_generation(source, model)
    folded = tokenizer_files.read(source)
    chat = tokenizer_files.read_chat_template(source, folded), folded.special_tokens
    settings = Settings(context, model.vocab_size, ends, dtype, *chat, own, folded.end_tokens)
    program = _program(source, model, dtype, context)
    on_progress(f"Compiling it with {dtype} weights, which is done only once")
    # Reading a mapped file that has shrunk would kill the process.
    source.check_unchanged()
    artifact = ij.export(program, **_options(dtype, target))
    # A failure here leaves an earlier export in the folder as it is.
    source.check_unchanged()
    (written := Folder(folder, STEM)).write(artifact, folded.tokenizer, settings)
    # Most weights are read only as they are written.
    source.check_unchanged(written.module)
    return source.origin()


def export_c(
    folder: Path,
    name: str,
    revision: str | None,
    dtype: str,
    context: int | None,
    target: str | ij.Target,
) -> ij.CLibrary:
    model = config_files.read(source := Source(name, revision))
    context = _context(model, context)
    example = _example(model, context, *config_files.read_generation(source, model))
    program = _program(source, model, dtype, context)
    with files.writing(folder / STEM), files.replacing_texts(folder, {"lm_example.c": example}):
        library = ij.export_c(program, path=folder / STEM, **_options(dtype, target))
        source.check_unchanged(library.source)
    return library


def _example(model: Architecture, context: int, ends: list[int], own: Decoding) -> str:
    """The source of a C program that generates with the checkpoint's settings."""
    sampling, size = decoding.sampling(own, None), model.vocab_size
    template = importlib.resources.files(__package__).joinpath("example.c").read_text()
    return string.Template(template).substitute(
        context=context,
        vocabulary=size,
        ends="".join(f"{token}, " for token in ends if 0 <= token < size),
        temperature=float(1 if sampling.temperature is None else sampling.temperature),
        top_k=int(min(sampling.top_k or size, size)),
        top_p=float(sampling.top_p or 1),
        min_p=float(sampling.min_p or 0),
        penalty=float(sampling.repetition_penalty or 1),
    )


def _context(model: Architecture, asked: int | None) -> int:
    if asked and asked > (longest := model.sizes.positions):
        message = f"context is {asked}, and the model reads at most {longest} tokens."
        raise OptionError(f"{message} {model.limit_on_positions}".rstrip())
    return asked or min(_DEFAULT_CONTEXT, model.sizes.positions)


def _program(source: Source, model: Architecture, dtype: str, context: int) -> type[ij.Program]:
    cache_dtype = np.float16 if dtype in _INTEGERS else np.float32
    return language_model(model, weight_files.read(source, model), context, cache_dtype)


def _options(dtype: str, target: str | ij.Target) -> dict[str, Any]:
    sums = {"activation_dtype": "int8"} if dtype in _INTEGERS else {}
    return {"target": target, "weights": "external", "weight_dtype": dtype, **sums}
