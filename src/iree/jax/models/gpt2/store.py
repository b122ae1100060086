"""Finds a compiled GPT-2, or compiles one into a folder or the cache."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.models.gpt2.generator import STEM, Generator, Settings
from iree.jax.models.lm import entries
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.origins import Origin

if TYPE_CHECKING:
    from iree.jax.models.gpt2.config import Config

DEFAULT_MODEL = "openai-community/gpt2"

_CHUNK = 32


def export(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int = 1,
    weight_dtype: str = "float32",
    target: "str | ij.Target" = "host",
) -> None:
    """Compiles a checkpoint, by hub name or folder, into a folder that `load` runs without JAX."""
    _export(Path(folder), os.fspath(model), batch_size, weight_dtype, target)


def _export(
    folder: Path, model: str, batch_size: int, weight_dtype: str, target: "str | ij.Target"
) -> Origin:
    _check_batch_size(batch_size)
    with needs_extra("gpt2", "Compiling GPT-2"):
        from iree.jax.models.gpt2 import checkpoint
        from iree.jax.models.lm.source import Source

    source = Source(model)
    config = checkpoint.read_config(source)
    tokenizer = checkpoint.read_tokenizer(source)
    weights = checkpoint.read_weights(source, config)
    compile_into(folder, config, tokenizer, weights, batch_size, weight_dtype, target)
    source.check_unchanged(Folder(folder, STEM).module)
    return source.origin()


def export_c(
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int = 1,
    weight_dtype: str = "float32",
    target: "str | ij.Target" = "host",
) -> "ij.CLibrary":
    """Compiles a checkpoint into the C library `gpt2` in a folder. It has no tokenizer."""
    _check_batch_size(batch_size)
    with needs_extra("gpt2", "Compiling GPT-2"):
        from iree.jax.models.gpt2 import checkpoint, config_files
        from iree.jax.models.gpt2.program import gpt2_program
        from iree.jax.models.lm.source import Source

    source = Source(os.fspath(model))
    # The library gives only logits, and so the settings of generation do not concern it.
    config = config_files.read(source)
    program = gpt2_program(config, checkpoint.read_weights(source, config), batch_size, _CHUNK)
    path = Path(folder, "gpt2")
    library = ij.export_c(
        program, path=path, target=target, weights="external", weight_dtype=weight_dtype
    )
    source.check_unchanged(library.source)
    return library


def _check_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise OptionError(f"batch_size is {batch_size}, expected 1 or more.")


def compile_into(
    folder: Path,
    config: "Config",
    tokenizer: str,
    weights: Mapping[str, Any],
    batch_size: int = 1,
    weight_dtype: str = "float32",
    target: "str | ij.Target" = "host",
) -> None:
    with needs_extra("gpt2", "Compiling GPT-2"):
        from iree.jax.models.gpt2.program import gpt2_program

    program = gpt2_program(config, weights, batch_size, _CHUNK)
    artifact = ij.export(program, target=target, weights="external", weight_dtype=weight_dtype)
    sizes = batch_size, _CHUNK, config.n_positions, config.vocab_size
    settings = Settings(*sizes, config.end_tokens, weight_dtype, config.decoding)
    Folder(folder, STEM).write(artifact, tokenizer, settings)


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    batch_size: int | None = None,
    weight_dtype: str | None = None,
) -> Generator:
    """Opens a folder that `export` wrote, or a checkpoint, which is compiled once and cached.

    For a checkpoint, the defaults are a `batch_size` of 1 and float32 weights.
    """
    model = os.fspath(model)
    if not (folder := Folder(Path(model), STEM)).is_exported():
        size, dtype = 1 if batch_size is None else batch_size, weight_dtype or "float32"
        return entries.opened(
            STEM,
            model,
            None,
            f"{size} {dtype}",
            lambda x: _export(x, model, size, dtype, "host"),
            Generator,
        )
    settings = folder.read_settings(Settings)
    for name, asked in (("batch_size", batch_size), ("weight_dtype", weight_dtype)):
        if asked not in (None, fixed := getattr(settings, name)):
            raise OptionError(f"{model} was exported with {name} {fixed}, not {asked}.")
    return Generator(Path(model))
