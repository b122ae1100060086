"""A compiled program, ready to save or to run."""

from collections.abc import Mapping
from typing import Any

from iree.jax.errors import ArtifactError
from iree.jax.format import envelope, files
from iree.jax.format.arrays import Array, Deferred, kept
from iree.jax.format.manifest import Manifest
from iree.jax.runtime import pairs
from iree.jax.runtime import weights as weight_files
from iree.jax.runtime.callbacks import Functions, Handler
from iree.jax.runtime.executable import Executable
from iree.jax.runtime.module import Module


class Artifact:
    """What `export` returns. It can be pickled, though without the functions of its callbacks."""

    def __init__(
        self,
        compiled: bytes,
        manifest: Manifest,
        weights: Mapping[str, Array | Deferred],
        originals: Mapping[int, Handler] = {},
    ) -> None:
        """`weights` are the external ones, and `originals` call the traced callbacks."""
        self._compiled = compiled
        self._manifest = manifest
        self._weights = weights
        self._originals = originals

    def __reduce__(self) -> tuple[Any, ...]:
        return Artifact, (self._compiled, self._manifest, self._weights)

    def save(self, path: files.StrPath) -> None:
        """Writes an IREE module, and its external weights beside it.

        Those of `NAME.vmfb` are `NAME.irpa`, and any other name has `.irpa` added. If this fails,
        is killed or races with other saves, `path` is still one whole module.
        """
        path = files.as_path(path)
        with files.writing(path):
            if path.suffix == ".irpa" or path.is_dir():
                raise ArtifactError(f"{path} cannot be a module. Give a name such as model.vmfb.")
            if self._weights:
                pairs.save(path, self._compiled, self._weights)
            else:
                files.write_atomically(path, module_bytes(self))

    def load(
        self,
        device: str | None = None,
        *,
        threads: int | None = None,
        callbacks: Functions | None = None,
    ) -> Module:
        """A Module with a fresh state. The arguments are those of `iree.jax.load`.

        A callback that is not among `callbacks` is the function that the program was traced with.
        """
        return Module(start(self, device, threads, callbacks))

    def __repr__(self) -> str:
        return f"<Artifact {self._manifest.name} for {self._manifest.target.name}>"


def contents(artifact: Artifact) -> tuple[Manifest, dict[str, Array]]:
    """Its manifest and its external weights."""
    return artifact._manifest, {key: kept(array) for key, array in artifact._weights.items()}


def start(
    artifact: Artifact,
    device: str | None = None,
    threads: int | None = None,
    callbacks: Functions | None = None,
) -> Executable:
    manifest, arrays = contents(artifact)
    index = weight_files.IndexInMemory(arrays) if arrays else None
    bound = callbacks, artifact._originals
    return Executable(artifact._compiled, manifest, index, device, repr(artifact), threads, *bound)


def module_bytes(artifact: Artifact) -> bytes:
    """The file of an artifact, for weights that are embedded or come with it in memory."""
    return envelope.seal(artifact._compiled, envelope.NO_WEIGHTS)
