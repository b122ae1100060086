"""Finds a compiled language model, or compiles one into a folder or the cache."""

import os
from collections.abc import Callable
from pathlib import Path

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.models.lm import entries
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generator import STEM, Generator, Settings
from iree.jax.models.lm.origins import Origin

WEIGHT_DTYPES = "float32", "float16", "bfloat16", "int8", "int4"


def load(
    model: str | os.PathLike[str],
    weight_dtype: str | None = None,
    *,
    context: int | None = None,
    revision: str | None = None,
    target: "str | ij.Target" = "host",
    on_progress: Callable[[str], None] = lambda _: None,
) -> Generator:
    """Opens a folder that `export` wrote, or a checkpoint, which is compiled once and cached.

    Args:
        model: A name on the Hugging Face hub, a checkpoint's folder or an exported one.
        weight_dtype: "float32" keeps the checkpoint's precision, and is the default. "int8" and
            "int4" also sum in integers, and keep the KV cache in float16.
        context: How many tokens a text may have. By default 2,048, or the model's limit if less.
        revision: A hub model's branch, tag or commit. By default its main branch.
        target: What a checkpoint is compiled for, such as "vulkan". A folder has its own.
        on_progress: Is told of each step that takes a while.
    """
    model = os.fspath(model)
    _check_revision(model, revision)
    if not (folder := Folder(Path(model), STEM)).is_exported():
        dtype = _checked(weight_dtype, context)

        def export_entry(entry: Path) -> Origin:
            with needs_extra(STEM, f"Compiling {model}"):
                from iree.jax.models.lm import compiling
            return compiling.export(entry, model, revision, dtype, context, target, on_progress)

        options = f"{dtype} {context} {ij.Target(target) if isinstance(target, str) else target}"
        return entries.opened(STEM, model, revision, options, export_entry, Generator)
    settings = folder.read_settings(Settings)
    for name, asked in (("context", context), ("weight_dtype", weight_dtype)):
        if asked not in (None, fixed := getattr(settings, name)):
            raise OptionError(f"{model} was exported with {name} {fixed}, not {asked}.")
    return Generator(folder.path)


def export(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    weight_dtype: str | None = None,
    context: int | None = None,
    revision: str | None = None,
    target: "str | ij.Target" = "host",
) -> None:
    """Compiles a checkpoint, by hub name or folder, into a folder that `load` runs without JAX."""
    model, dtype = os.fspath(model), _checked(weight_dtype, context)
    _check_revision(model, revision)
    with needs_extra(STEM, f"Compiling {model}"):
        from iree.jax.models.lm import compiling
    compiling.export(Path(folder), model, revision, dtype, context, target, lambda _: None)


def export_c(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    weight_dtype: str | None = None,
    context: int | None = None,
    revision: str | None = None,
    target: "str | ij.Target" = "host",
) -> "ij.CLibrary":
    """Compiles a checkpoint into the C library `lm`, with `lm_example.c`. It has no tokenizer."""
    model, dtype = os.fspath(model), _checked(weight_dtype, context)
    _check_revision(model, revision)
    with needs_extra(STEM, f"Compiling {model}"):
        from iree.jax.models.lm import compiling
    return compiling.export_c(Path(folder), model, revision, dtype, context, target)


def _check_revision(model: str, revision: str | None) -> None:
    if revision is not None and not (isinstance(revision, str) and revision):
        raise OptionError(f"revision is {revision!r}, expected a branch, a tag or a commit.")
    if revision and Path(model).is_dir():
        raise OptionError(f"{model} is a folder, and only a model on the hub has a revision.")


def _checked(weight_dtype: str | None, context: int | None) -> str:
    if context is not None and (type(context) is not int or context < 1):
        raise OptionError(f"context is {context!r}, expected 1 or more.")
    if weight_dtype not in (None, *WEIGHT_DTYPES):
        raise OptionError(f"weight_dtype is {weight_dtype!r}, expected one of {WEIGHT_DTYPES}.")
    return weight_dtype or "float32"
