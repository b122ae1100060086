"""Where a module's weights are: in memory, or in the file beside it that has their identity."""

import contextlib
import errno
import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from iree.jax.errors import ArtifactError, ChecksumError
from iree.jax.format import files
from iree.jax.format.arrays import Array, ArraySpec, aligned, as_bytes
from iree.jax.runtime import archives
from iree.jax.runtime.binding import rt
from iree.jax.runtime.loans import Loan

_MOST_LINKS = 40  # As in Linux.


class IndexInMemory(rt.ParameterIndex):  # type: ignore[misc]
    """Keep it for as long as the contexts that read it."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        super().__init__()
        # Unless they are aligned, IREE makes a copy for each context.
        views = {key: aligned(as_bytes(array)).data for key, array in weights.items()}
        for key, view in views.items():
            self.add_buffer(key, view)
        self._loan = Loan(views.values())


def open_beside(
    module: Path,
    specs: Mapping[str, ArraySpec],
    id_: str,
    *,
    check: bool = True,
    workers: int | None = None,
) -> rt.ParameterIndex:
    """Maps a module's weights, and checks every byte of them on so many threads."""
    with file_beside(module, id_) as file:
        index = archives.mapped(file, specs)
        if check and not archives.is_intact(file, specs, id_, workers):
            raise ChecksumError(f"{file.name} is damaged: its checksum does not match.")
    return index


def path_beside(module: Path, id_: str) -> Path:
    """Where a module's weights are, or else where they belong."""
    try:
        with file_beside(module, id_) as file:
            return Path(file.name)
    except ArtifactError:
        return plain_path(module)


def file_beside(module: Path, id_: str) -> BinaryIO:
    """The first candidate that has the identity. A fault of another is told only if none has."""
    faults = []
    for path in _candidates(module, id_):
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(files.open_to_read(path))
                if archives.stored_identity(file) == id_:
                    stack.pop_all()
                    return file
                fault = f"{path} does not hold the weights that {module} was saved with."
            except ArtifactError as error:
                fault = str(error)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                    continue
                fault = f"{path} cannot be read: {error.strerror}."
        if any(path in (plain_path(x), x.with_suffix(".irpa")) for x in _links(module)):
            faults.append(fault)
    faults.append(f"{module} needs its weights file {plain_path(module)}, which is missing.")
    raise ArtifactError(faults[0])


def name_of(module: Path) -> str:
    return module.stem if module.suffix == ".vmfb" else module.name


def plain_path(module: Path) -> Path:
    return module.with_name(f"{name_of(module)}.irpa")


def reserved_path(module: Path, id_: str) -> Path:
    """A name that no other weights can take."""
    return module.with_name(f"{name_of(module)}.{id_}.irpa")


def named_after(folder: Path, name: str, suffix: str = "") -> list[Path]:
    try:
        return sorted(folder.glob(f"{glob.escape(name)}.*{suffix}"))
    except OSError:
        return []


def _candidates(module: Path, id_: str) -> Iterator[Path]:
    for link in _links(module):
        # In the order that a save moves them, so that it cannot slip past.
        yield from (reserved_path(link, id_), plain_path(link), reserved_path(link, id_))
        # Earlier releases dropped any suffix, and so a module could be given another.
        yield from (link.with_suffix(f".{id_}.irpa"), link.with_suffix(".irpa"))
        yield from named_after(link.parent, link.stem, ".irpa")


def _links(path: Path) -> Iterator[Path]:
    """`path`, and each path that it leads to through symbolic links."""
    with contextlib.suppress(OSError):
        for _ in range(_MOST_LINKS):
            yield path
            path = path.parent / path.readlink()
