"""Finds a compiled GPT-2, or compiles one into a folder or the cache."""

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.models.gpt2 import folder as folders
from iree.jax.models.gpt2.config import Config
from iree.jax.models.gpt2.generator import Generator

DEFAULT_MODEL = "openai-community/gpt2"

_CHUNK = 32
_STAMP = "stamp"
_UNANSWERED = "unanswered"
# Raise it when the same checkpoint comes to be read differently, so that entries are rebuilt.
_READER_VERSION = 2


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
) -> list[str]:
    """Returns the files that were taken to be absent because the hub could not be asked."""
    _check_batch_size(batch_size)
    with needs_extra("gpt2", "Compiling GPT-2"):
        from iree.jax.models.gpt2 import checkpoint
        from iree.jax.models.gpt2.source import Source

    source = Source(model)
    config = checkpoint.read_config(source)
    tokenizer = checkpoint.read_tokenizer(source)
    weights = checkpoint.read_weights(source, config)
    compile_into(folder, config, tokenizer, weights, batch_size, weight_dtype, target)
    return source.unanswered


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
        from iree.jax.models.gpt2.source import Source

    source = Source(os.fspath(model))
    # The library gives only logits, and so the settings of generation do not concern it.
    config = config_files.read(source)
    program = gpt2_program(config, checkpoint.read_weights(source, config), batch_size, _CHUNK)
    path = Path(folder, "gpt2")
    return ij.export_c(
        program, path=path, target=target, weights="external", weight_dtype=weight_dtype
    )


def _check_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise OptionError(f"batch_size is {batch_size}, expected 1 or more.")


def compile_into(
    folder: Path,
    config: Config,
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
    settings = folders.Settings(
        batch_size, _CHUNK, config.n_positions, config.vocab_size, config.end_tokens, weight_dtype
    )
    folders.write(folder, artifact, tokenizer, settings)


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
    if not any(Path(model, name).exists() for name in (folders.SETTINGS, folders.MODULE)):
        return _load_cached(
            model, 1 if batch_size is None else batch_size, weight_dtype or "float32"
        )
    settings = folders.read_settings(Path(model))
    for name, asked in (("batch_size", batch_size), ("weight_dtype", weight_dtype)):
        if asked not in (None, fixed := getattr(settings, name)):
            raise OptionError(f"{model} was exported with {name} {fixed}, not {asked}.")
    return Generator(Path(model))


def _load_cached(model: str, batch_size: int, weight_dtype: str) -> Generator:
    checkpoint = Path(model).resolve() if Path(model).is_dir() else None
    key = hashlib.sha256(os.fsencode(f"{checkpoint or model} {batch_size} {weight_dtype}"))
    entry = ij.cache_dir() / "gpt2" / key.hexdigest()[:16]
    if generator := _open_if_fresh(entry, model, checkpoint):
        return generator
    with needs_extra("gpt2", "Compiling GPT-2"):
        import filelock
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            # Another process may have built it while this one waited.
            if generator := _open_if_fresh(entry, model, checkpoint):
                return generator
            unanswered = _export(entry, model, batch_size, weight_dtype, "host")
            (entry / _UNANSWERED).unlink(missing_ok=True)
            if unanswered:
                (entry / _UNANSWERED).write_bytes(os.fsencode("\n".join(unanswered)))
            (entry / _STAMP).write_bytes(_stamp(entry, checkpoint))
    except OSError as error:
        raise ij.ArtifactError(
            f"The cache {entry.parent} cannot be written: {error.strerror}. "
            "Set IREE_JAX_CACHE_DIR to another folder."
        ) from None
    return Generator(entry)


def _open_if_fresh(entry: Path, model: str, checkpoint: Path | None) -> Generator | None:
    with contextlib.suppress(OSError, ij.ArtifactError):
        unchanged = (entry / _STAMP).read_bytes() == _stamp(entry, checkpoint)
        if unchanged and not _missed_a_file(entry / _UNANSWERED, model):
            return Generator(entry)
    return None


def _missed_a_file(unanswered: Path, model: str) -> bool:
    """Whether an entry that was built without the hub lacks a file that the model has."""
    # Most entries have no such list, and running one does not need the hub's library.
    with contextlib.suppress(OSError, ModuleNotFoundError):
        names = os.fsdecode(unanswered.read_bytes()).splitlines()
        from iree.jax.models.gpt2.source import Source

        source = Source(model)
        if any(map(source.find, names)):
            return True
        if not source.unanswered:
            unanswered.unlink()
    return False


def _stamp(entry: Path, checkpoint: Path | None) -> bytes:
    """Changes when an entry's files, its local checkpoint or the software do."""
    paths = [*entry.glob("gpt2*"), *(checkpoint.iterdir() if checkpoint else ())]
    stats = {path.name: path.stat() for path in paths if path.is_file()}
    files = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
    versions = [importlib.metadata.version(name) for name in ("iree-jax", "iree-base-runtime")]
    return ascii((_READER_VERSION, versions, files)).encode()
