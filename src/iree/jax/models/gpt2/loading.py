"""GPT-2's options, as recipes for the language models' store."""

import os
from pathlib import Path

import iree.jax as ij
from iree.jax.models.lm import store
from iree.jax.models.lm.folder import GPT2
from iree.jax.models.lm.generator import Generator
from iree.jax.models.lm.recipe import Recipe

DEFAULT_MODEL = "openai-community/gpt2"


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int | None = None,
    weight_dtype: str | None = None,
) -> Generator:
    """Opens a folder that `export` wrote, or a checkpoint, which is compiled once and cached.

    For a checkpoint, the defaults are a `batch_size` of 1 and float32 weights.
    """
    return store.load_recipe(
        Recipe(os.fspath(model), weight_dtype, batch_size=batch_size, stem=GPT2)
    )


def export(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int = 1,
    weight_dtype: str = "float32",
    target: "str | ij.Target" = "host",
) -> None:
    """Compiles a checkpoint, by hub name or folder, into a folder that `load` runs without JAX."""
    recipe = Recipe(os.fspath(model), weight_dtype, target=target, batch_size=batch_size, stem=GPT2)
    store.export_recipe(Path(folder), recipe)


def export_c(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int = 1,
    weight_dtype: str = "float32",
    target: "str | ij.Target" = "host",
) -> "ij.CLibrary":
    """Compiles a checkpoint into the C library `gpt2` in a folder. It has no tokenizer."""
    recipe = Recipe(os.fspath(model), weight_dtype, target=target, batch_size=batch_size, stem=GPT2)
    return store.export_recipe_to_c(Path(folder), recipe)
