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
from iree.jax.models.lm.batch_program import batched_model
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import LM, Folder
from iree.jax.models.lm.generator import Settings
from iree.jax.models.lm.origins import Origin
from iree.jax.models.lm.program import language_model
from iree.jax.models.lm.recipe import Recipe
from iree.jax.models.lm.source import Source

_DEFAULT_CONTEXT = 2048
_CHUNK = 32


def export(folder: Path, recipe: Recipe, on_progress: Callable[[str], None]) -> Origin:
    on_progress(f"Reading {recipe.model}")
    model = _read_model(source := Source(recipe.model, recipe.revision), recipe)
    context = _context(model, recipe)
    ends, own = config_files.read_generation(source, model)
    folded = tokenizer_files.read(source)
    template = tokenizer_files.read_chat_template(source, folded) if recipe.stem == LM else None
    settings = Settings(
        context=context,
        vocabulary=model.vocab_size,
        end_tokens=ends,
        weight_dtype=recipe.dtype,
        decoding=own,
        chat_template=template,
        special_tokens=folded.special_tokens,
        chat_end_tokens=folded.end_tokens,
        batch_size=recipe.rows,
        chunk=_CHUNK,
    )
    program = _program(source, model, recipe)
    on_progress(f"Compiling it with {recipe.dtype} weights, which is done only once")
    # Reading a mapped file that has shrunk would kill the process.
    source.check_unchanged()
    artifact = ij.export(program, **_options(recipe))
    # A failure here leaves an earlier export in the folder as it is.
    source.check_unchanged()
    (written := Folder(folder, recipe.stem)).write(artifact, folded.tokenizer, settings)
    # Most weights are read only as they are written.
    source.check_unchanged(written.module)
    return source.origin()


def export_c(folder: Path, recipe: Recipe) -> ij.CLibrary:
    model = _read_model(source := Source(recipe.model, recipe.revision), recipe)
    texts, path = {}, folder / recipe.stem
    # GPT-2's library comes without an example, so the settings for generation do not concern it.
    if recipe.stem == LM:
        generation = config_files.read_generation(source, model)
        texts["lm_example.c"] = _example(model, _context(model, recipe), *generation)
    program = _program(source, model, recipe)
    with files.writing(path), files.replacing_texts(folder, texts):
        library = ij.export_c(program, path=path, **_options(recipe))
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


def _read_model(source: Source, recipe: Recipe) -> Architecture:
    return config_files.read(source) if recipe.stem == LM else config_files.read_gpt2(source)


def _context(model: Architecture, recipe: Recipe) -> int:
    asked, longest = recipe.context, model.sizes.positions
    if asked and asked > longest:
        message = f"context is {asked}, and the model reads at most {longest} tokens."
        raise OptionError(f"{message} {model.limit_on_positions}".rstrip())
    return asked or (min(_DEFAULT_CONTEXT, longest) if recipe.stem == LM else longest)


def _program(source: Source, model: Architecture, recipe: Recipe) -> type[ij.Program]:
    context = _context(model, recipe)
    weights = weight_files.read(source, model)
    if recipe.stem != LM:
        return batched_model(model, weights, context, recipe.rows, _CHUNK)
    cache_dtype = np.float16 if _sums_in_integers(recipe) else np.float32
    return language_model(model, weights, context, cache_dtype)


def _options(recipe: Recipe) -> dict[str, Any]:
    sums = {"activation_dtype": "int8"} if _sums_in_integers(recipe) else {}
    return {"target": recipe.target, "weights": "external", "weight_dtype": recipe.dtype, **sums}


def _sums_in_integers(recipe: Recipe) -> bool:
    return recipe.stem == LM and recipe.dtype in ("int8", "int4")
