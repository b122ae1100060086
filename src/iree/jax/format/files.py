"""Where files go, how they are opened, and how they are written whole or not at all."""

import contextlib
import errno
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from iree.jax.errors import ArtifactError, OptionError, SignatureError
from iree.jax.format import descriptors, locks, memory, scratch

StrPath = str | os.PathLike[str]
Pieces = Iterable[bytes | memoryview]

_PROBE_SIZE = 2**22


def cache_dir() -> Path:
    """The folder that iree-jax caches in. It may not exist yet, and can always be deleted."""
    if chosen := os.environ.get("IREE_JAX_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "iree-jax"


def as_path(path: StrPath) -> Path:
    """A caller's path, if the system could have a file of that name."""
    try:
        name = os.fsdecode(path)
        if b"\0" in os.fsencode(name):
            raise ValueError("it holds a null character")
    except TypeError:
        raise SignatureError(f"A path is a str or a Path, not {type(path).__name__}.") from None
    except ValueError as error:
        raise OptionError(f"{path!r} cannot be a path: {error}.") from None
    return Path(name)


def open_to_read(path: Path, *, pipe: bool = False) -> BinaryIO:
    """Refuses all but a plain file, or if allowed a pipe. It does not wait for a pipe's writer."""
    file = open(path, "rb", opener=descriptors.opener)  # noqa: SIM115
    mode = os.fstat(file.fileno()).st_mode
    if not (stat.S_ISREG(mode) or (pipe and stat.S_ISFIFO(mode))):
        file.close()
        raise OSError(errno.EINVAL, "it is not a regular file")
    return file


@contextlib.contextmanager
def reading(path: Path, *, pipe: bool = False) -> Iterator[BinaryIO]:
    """Opens a file, and turns a failure of the system in the block into ours."""
    try:
        with open_to_read(path, pipe=pipe) as file:
            yield file
    except OSError as error:
        raise ArtifactError(f"{path} cannot be read: {error.strerror or error}.") from None
    except MemoryError as error:
        raise memory.exhausted(f"Reading {path}", error) from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yields an unused path near `path`. What the block leaves there is removed, even if killed."""
    if path.exists() and not path.is_file():
        raise OSError(f"{path.name or path} is not a regular file")
    with scratch.folder_in(path.parent) as folder:
        yield folder / "draft"


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yields an empty folder among the system's. A failure of the system in the block is ours."""
    try:
        with scratch.folder_in(Path(tempfile.gettempdir())) as folder:
            yield folder
    except OSError as error:
        place = f" in {tempfile.gettempdir()}" if tempfile.tempdir else ""
        raise ArtifactError(
            f"A temporary file{place} cannot be written: {error.strerror or error}. "
            "TMPDIR chooses the folder."
        ) from None


def require_room(folder: Path) -> None:
    """Raises the system's error if a scratch folder takes no file of a few megabytes.

    Call it once IREE has failed, since IREE seldom says that the disk was the cause.
    """
    (folder / "probe").write_bytes(secrets.token_bytes(_PROBE_SIZE))


def has_entries(folder: Path) -> bool:
    """Whether a folder holds anything, once the drafts of killed writers are gone."""
    scratch.clear(folder)
    return any(folder.iterdir())


def flush(*paths: Path) -> None:
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def replace_mapped(source: Path, path: Path) -> None:
    """Renames a file over one that may be mapped. On Windows, `path` is missing for a moment.

    Windows neither replaces nor removes a mapped file. So it goes to a scratch folder, which the
    first writer after its last reader clears.
    """
    try:
        source.replace(path)
    except PermissionError:
        with draft_of(path) as aside:
            if not path.exists():
                raise
            path.rename(aside)
            try:
                source.replace(path)
            except BaseException:
                aside.rename(path)
                raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` if the block succeeds."""
    with draft_of(path) as draft:
        yield draft
        flush(draft)
        draft.replace(path)


@contextlib.contextmanager
def replacing_together(folder: Path, contents: Mapping[str, Pieces]) -> Iterator[None]:
    """Writes files, which take their places only if the block succeeds.

    Of two writers, one leaves all the files, with those that its block wrote.
    """
    with contextlib.ExitStack() as stack:
        drafts = {name: stack.enter_context(draft_of(folder / name)) for name in contents}
        for name, draft in drafts.items():
            with draft.open("wb") as file:
                file.writelines(contents[name])
        flush(*drafts.values())
        with locks.turn_in(folder):
            yield
            for name, draft in drafts.items():
                draft.replace(folder / name)


def replacing_texts(folder: Path, texts: Mapping[str, str]) -> AbstractContextManager[None]:
    """Writes small files, which take their places only if the block writes the large ones."""
    return replacing_together(folder, {name: [text.encode()] for name, text in texts.items()})


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the folder of `path`, and turns a failure of the system in the block into ours."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ArtifactError(f"{path} cannot be written: {error.strerror or error}.") from None
    except MemoryError as error:
        raise memory.exhausted(f"Writing {path}", error) from None


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
