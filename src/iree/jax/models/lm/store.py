"""Finds a compiled language model, or compiles one into a folder or the cache."""

import os
from collections.abc import Callable
from pathlib import Path

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.models.lm import entries
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generator import Generator, Settings
from iree.jax.models.lm.origins import Origin
from iree.jax.models.lm.recipe import Recipe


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
    return load_recipe(
        Recipe(os.fspath(model), weight_dtype, context, revision, target), on_progress
    )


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
    recipe = Recipe(os.fspath(model), weight_dtype, context, revision, target)
    export_recipe(Path(folder), recipe)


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
    recipe = Recipe(os.fspath(model), weight_dtype, context, revision, target)
    return export_recipe_to_c(Path(folder), recipe)


def load_recipe(recipe: Recipe, on_progress: Callable[[str], None] = lambda _: None) -> Generator:
    """Opens an exported folder that has the recipe's options, or else an entry of the cache."""
    if not (folder := Folder(Path(recipe.model), recipe.stem)).is_exported():
        target = ij.Target(recipe.target) if isinstance(recipe.target, str) else recipe.target
        return entries.opened(
            recipe.stem,
            recipe.model,
            recipe.revision,
            f"{recipe.dtype} {recipe.context} {recipe.rows} {target}",
            lambda entry: export_recipe(entry, recipe, on_progress),
            lambda entry: Generator(entry, recipe.stem),
        )
    settings = folder.read_settings(Settings)
    for name in ("batch_size", "context", "weight_dtype"):
        if (asked := getattr(recipe, name)) not in (None, fixed := getattr(settings, name)):
            raise OptionError(f"{recipe.model} was exported with {name} {fixed}, not {asked}.")
    return Generator(folder.path, recipe.stem)


def export_recipe(
    folder: Path, recipe: Recipe, on_progress: Callable[[str], None] = lambda _: None
) -> Origin:
    with needs_extra(recipe.stem, f"Compiling {recipe.model}"):
        from iree.jax.models.lm import compiling
    return compiling.export(folder, recipe, on_progress)


def export_recipe_to_c(folder: Path, recipe: Recipe) -> "ij.CLibrary":
    with needs_extra(recipe.stem, f"Compiling {recipe.model}"):
        from iree.jax.models.lm import compiling
    return compiling.export_c(folder, recipe)
