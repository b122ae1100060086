"""A module's mutable globals, in a safetensors file."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors

from iree.jax.errors import ArtifactError, SignatureError, first_line
from iree.jax.format import files
from iree.jax.format.arrays import Array, ArraySpec, as_bytes, viewed_as
from iree.jax.runtime.module import BACKING

_FORMAT_KEY, _FORMAT_VERSION = "iree_jax_format", 1


class _Stateful(Protocol):
    @property
    def state_specs(self) -> dict[str, ArraySpec]: ...
    def get_state(self) -> dict[str, Array]: ...
    def set_state(self, state: dict[str, Array], /) -> None: ...


def save_state(module: Any, path: files.StrPath) -> None:
    """Writes the mutable globals of a Module or of a Program's instance, keyed by their paths.

    If this fails or is killed, the file that was there before is still whole.
    """
    path = Path(path)
    if path.suffix in (".vmfb", ".irpa"):
        raise ArtifactError(f"{path} would pass for a module's file. Use the suffix .safetensors.")
    state = _stateful(module, "save_state").get_state()
    # These keep alive the memory that safetensors is told about.
    raw = {name: as_bytes(array) for name, array in state.items()}
    tensors = {name: _tensor(ArraySpec.of(state[name]), data) for name, data in raw.items()}
    with files.writing(path), files.replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            safetensors.serialize_file(tensors, draft, {_FORMAT_KEY: str(_FORMAT_VERSION)})
        except safetensors.SafetensorError as error:
            raise OSError(first_line(error)) from None
        # safetensors would hide the file from other users.
        draft.chmod(mode)


def load_state(module: Any, path: files.StrPath) -> None:
    """Gives a Module or a Program's instance the state in a file. An error changes nothing."""
    target, path = _stateful(module, "load_state"), Path(path)
    specs, stored = target.state_specs, _read(path)
    differences = [f"lacks {name}" for name in specs if name not in stored]
    differences += [f"adds {name}" for name in sorted(stored) if name not in specs]
    for name in sorted(specs.keys() & stored.keys()):
        wanted, found = _tensor(specs[name], np.empty(0)), stored[name]
        if (found["dtype"], found["shape"]) != (wanted.dtype, wanted.shape):
            differences.append(f"has {found['dtype']}{found['shape']} for {name}, a {specs[name]}")
    if differences:
        listing = ", ".join(differences[:4]) + ", ..." * (len(differences) > 4)
        raise ArtifactError(f"{path} is not a state of this program: it {listing}.")
    data = {name: np.frombuffer(stored[name]["data"], np.uint8) for name in specs}
    target.set_state({name: viewed_as(data[name], spec) for name, spec in specs.items()})


def _stateful(module: Any, caller: str) -> _Stateful:
    backing: _Stateful | None = getattr(module, "__dict__", {}).get(BACKING)
    if backing is None or not hasattr(backing, "get_state"):
        raise SignatureError(
            f"{caller}() needs a Module or a Program's instance, not {type(module).__name__}."
        )
    return backing


def _tensor(spec: ArraySpec, data: Array) -> Any:
    real = spec.as_real()
    return safetensors.TensorSpec(
        dtype=real.dtype.name, shape=real.shape, data_ptr=data.ctypes.data, data_len=data.nbytes
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        path.open("rb").close()
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(_FORMAT_KEY, str(_FORMAT_VERSION))
        if version != str(_FORMAT_VERSION):
            raise ArtifactError(f"{path} has format {version[:20]}. Upgrade iree-jax to read it.")
        return dict(safetensors.deserialize(path.read_bytes()))
    except OSError as error:
        raise ArtifactError(f"{path} cannot be read: {error.strerror or error}.") from None
    except safetensors.SafetensorError as error:
        raise ArtifactError(f"{path} is cut, or is not a state file: {first_line(error)}") from None
