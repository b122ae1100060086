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
from iree.jax.models.lm import config_files, tokenizer_files, weight_files
from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generator import STEM, Settings
from iree.jax.models.lm.program import language_model
from iree.jax.models.lm.source import Source

_DEFAULT_CONTEXT = 2048
_INTEGERS = "int8", "int4"


def export(
    folder: Path,
    name: str,
    dtype: str,
    context: int | None,
    target: str | ij.Target,
    on_progress: Callable[[str], None],
) -> list[str]:
    """Returns the files that were taken to be absent because the hub could not be asked."""
    on_progress(f"Reading {name}")
    model = config_files.read(source := Source(name))
    context = _context(model, context)
    ends, penalty = config_files.read_generation(source, model)
    folded = tokenizer_files.read(source)
    chat = tokenizer_files.read_chat_template(source, folded), folded.special_tokens
    program = _program(source, model, dtype, context)
    on_progress(f"Compiling it with {dtype} weights, which is done only once")
    artifact = ij.export(program, **_options(dtype, target))
    settings = Settings(context, model.vocab_size, ends, penalty, dtype, *chat)
    Folder(folder, STEM).write(artifact, folded.tokenizer, settings)
    return source.unanswered


def export_c(
    folder: Path, name: str, dtype: str, context: int | None, target: str | ij.Target
) -> ij.CLibrary:
    model = config_files.read(source := Source(name))
    context = _context(model, context)
    program = _program(source, model, dtype, context)
    template = importlib.resources.files(__package__).joinpath("example.c").read_text()
    example = string.Template(template).substitute(context=context, vocabulary=model.vocab_size)
    with files.writing(folder / STEM), files.replacing_texts(folder, {"lm_example.c": example}):
        return ij.export_c(program, path=folder / STEM, **_options(dtype, target))


def _context(model: Architecture, asked: int | None) -> int:
    if asked and asked > (longest := model.sizes.positions):
        raise OptionError(f"context is {asked}, and the model reads at most {longest} tokens.")
    return asked or min(_DEFAULT_CONTEXT, model.sizes.positions)


def _program(source: Source, model: Architecture, dtype: str, context: int) -> type[ij.Program]:
    cache_dtype = np.float16 if dtype in _INTEGERS else np.float32
    return language_model(model, weight_files.read(source, model), context, cache_dtype)


def _options(dtype: str, target: str | ij.Target) -> dict[str, Any]:
    sums = {"activation_dtype": "int8"} if dtype in _INTEGERS else {}
    return {"target": target, "weights": "external", "weight_dtype": dtype, **sums}
