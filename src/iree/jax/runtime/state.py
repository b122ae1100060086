"""A module's mutable globals, in a safetensors file."""

import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors

from iree.jax.errors import ArtifactError, SignatureError, first_line
from iree.jax.format import descriptors, files
from iree.jax.format.arrays import Array, ArraySpec, as_bytes, viewed_as
from iree.jax.runtime.executable import Executable
from iree.jax.runtime.module import BACKING

_FORMAT_KEY, _FORMAT_VERSION = "iree_jax_format", 1
_CHECKSUM_KEY = "iree_jax_checksum"
_HEADER_START = 8
_METADATA_START = _HEADER_START + len('{"__metadata__":')


class _Stateful(Protocol):
    @property
    def state_specs(self) -> dict[str, ArraySpec]: ...
    def get_state(self) -> dict[str, Array]: ...
    def set_state(self, state: dict[str, Array], /) -> None: ...


def save_state(module: Any, path: files.StrPath) -> None:
    """Writes the mutable globals of a Module or of a Program's instance, keyed by their paths.

    If this fails or is killed, the file that was there before is still whole.
    """
    path = files.as_path(path)
    if path.suffix in (".vmfb", ".irpa"):
        raise ArtifactError(f"{path} would pass for a module's file. Use the suffix .safetensors.")
    state = _stateful(module, "save_state").get_state()
    # These keep alive the memory that safetensors is told about.
    raw = {name: as_bytes(array) for name, array in state.items()}
    tensors = {name: _tensor(ArraySpec.of(state[name]), data) for name, data in raw.items()}
    checksum = _checksum({name: (t.dtype, t.shape, raw[name].data) for name, t in tensors.items()})
    metadata = {_FORMAT_KEY: str(_FORMAT_VERSION), _CHECKSUM_KEY: checksum}
    with files.writing(path), files.replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            safetensors.serialize_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(first_line(error)) from None
        _order_metadata(draft, metadata)
        # safetensors would hide the file from other users.
        draft.chmod(mode)


def load_state(module: Any, path: files.StrPath) -> None:
    """Gives a Module or a Program's instance the state in a file. An error changes nothing."""
    target, path = _stateful(module, "load_state"), files.as_path(path)
    specs, (stored, checksum) = target.state_specs, _read(path)
    keys = _keys(target, stored)
    differences = [f"lacks {name}" for name in specs if keys[name] not in stored]
    differences += [f"adds {key}" for key in sorted(stored.keys() - keys.values())]
    for name in sorted(name for name in specs if keys[name] in stored):
        wanted, found = _tensor(specs[name], np.empty(0)), stored[keys[name]]
        if (found["dtype"], found["shape"]) != (wanted.dtype, wanted.shape):
            differences.append(f"has {found['dtype']}{found['shape']} for {name}, a {specs[name]}")
    if differences:
        listing = ", ".join(differences[:4]) + ", ..." * (len(differences) > 4)
        raise ArtifactError(f"{path} is not a state of this program: it {listing}.")
    tensors = {name: (t["dtype"], t["shape"], t["data"]) for name, t in stored.items()}
    if checksum is not None and checksum != _checksum(tensors):
        raise ArtifactError(
            f"{path} is damaged: its checksum does not match. If you changed it on purpose, "
            f"leave {_CHECKSUM_KEY} out of its metadata."
        )
    data = {name: np.frombuffer(stored[key]["data"], np.uint8) for name, key in keys.items()}
    target.set_state({name: viewed_as(data[name], spec) for name, spec in specs.items()})


def _keys(target: Any, stored: Collection[str]) -> dict[str, str]:
    """The key of each global in a file.

    The first release kept one global for all places that start from the same array, under the
    first one's path. In such a file, each of them takes that value.
    """
    origins = (target.manifest if isinstance(target, Executable) else target).state_origins
    merged = {name: origins.get(name, name) for name in target.state_specs}
    return merged if set(merged.values()) == set(stored) else {name: name for name in merged}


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


def _checksum(tensors: Mapping[str, tuple[str, list[int], memoryview]]) -> str:
    """Of the tensors and not the file, so that it survives a copy that another tool lays out."""
    crc = 0
    for name, (dtype, shape, data) in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {dtype}[{','.join(map(str, shape))}]".encode(), crc)
        crc = zlib.crc32(data, crc)
    return f"{crc:08x}"


def _order_metadata(path: Path, metadata: dict[str, str]) -> None:
    """safetensors writes the keys in a random order, and equal states should be equal files."""
    text = json.dumps(metadata, separators=(",", ":")).encode()
    with path.open("rb+") as file:
        file.seek(_METADATA_START)
        if sorted(file.read(len(text))) == sorted(text):
            file.seek(_METADATA_START)
            file.write(text)


def _read(path: Path) -> tuple[dict[str, Any], str | None]:
    """The tensors and their checksum, if there is one, from one version of the file."""
    try:
        with files.reading(path) as file:
            # This refuses a foreign file, which may be huge, without reading it.
            with safetensors.safe_open(descriptors.path_of(file) or path, "numpy") as header:
                metadata = header.metadata() or {}
            version = metadata.get(_FORMAT_KEY, str(_FORMAT_VERSION))
            if version != str(_FORMAT_VERSION):
                raise ArtifactError(
                    f"{path} has format {version[:20]}. Upgrade iree-jax to read it."
                )
            return _tensors(file.read()), metadata.get(_CHECKSUM_KEY)
    except safetensors.SafetensorError as error:
        raise ArtifactError(f"{path} is cut, or is not a state file: {first_line(error)}") from None


def _tensors(contents: bytes) -> dict[str, Any]:
    """Views into a valid file. safetensors would copy them, and panic if memory ran out."""
    start = _HEADER_START + int.from_bytes(contents[:_HEADER_START], "little")
    header, data = json.loads(contents[_HEADER_START:start]), memoryview(contents)[start:]
    header.pop("__metadata__", None)
    return {name: t | {"data": data[slice(*t["data_offsets"])]} for name, t in header.items()}
