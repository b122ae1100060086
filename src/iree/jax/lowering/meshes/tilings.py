"""Which part of an array each virtual device holds, from Shardy's attributes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from iree.jax.errors import CompileError


class Mesh:
    """Devices are known by their place in the program's list of devices."""

    def __init__(self, module: Any, mesh_or_name: Any) -> None:
        if isinstance(mesh_or_name, ir.FlatSymbolRefAttr):
            mesh_or_name = ir.SymbolTable(module.operation)[mesh_or_name.value].attributes["mesh"]
        mesh = sdy.MeshAttr(mesh_or_name)
        self.sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
        shape = tuple(self.sizes.values())
        self._grid = np.reshape(list(mesh.device_ids) or range(math.prod(shape)), shape)

    def coordinate(self, device: int, axis: str) -> int:
        return int(np.argwhere(self._grid == device)[0, list(self.sizes).index(axis)])

    def groups(self, axes: Sequence[str]) -> list[list[int]]:
        """The sets of devices that differ only along `axes`, each in their order."""
        moved = [list(self.sizes).index(axis) for axis in axes]
        grid = np.moveaxis(self._grid, moved, range(-len(moved), 0))
        return list(grid.reshape(-1, math.prod(self.sizes[axis] for axis in axes)).tolist())


@dataclass(frozen=True)
class Tiling:
    """An array cut into `counts` tiles along its axes. `places` has each device's tile."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    places: tuple[tuple[int, ...], ...]

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return tuple(size // count for size, count in zip(self.shape, self.counts, strict=True))

    @property
    def is_replicated(self) -> bool:
        return math.prod(self.counts) == 1

    def slices(self, device: int) -> tuple[slice, ...]:
        pairs = zip(self.places[device], self.tile_shape, strict=True)
        return tuple(slice(place * size, (place + 1) * size) for place, size in pairs)

    def as_hlo(self) -> str:
        """The text of XLA's HloSharding."""
        if self.is_replicated:
            return "{replicated}"
        copies = len(self.places) // math.prod(self.counts)
        order = sorted(range(len(self.places)), key=self.places.__getitem__)
        counts, suffix = ((*self.counts, copies), " last_tile_dim_replicate")
        if copies == 1:
            counts, suffix = self.counts, ""
        return f"{{devices=[{','.join(map(str, counts))}]{','.join(map(str, order))}{suffix}}}"


def mesh_of(module: Any, attribute: Any) -> Mesh:
    return Mesh(module, sdy.TensorShardingAttr(attribute).mesh_or_ref)


def tiling(
    module: Any,
    attribute: Any,
    shape: Sequence[int],
    devices: int,
    only: Collection[str] | None = None,
) -> Tiling:
    """`attribute` is a `sdy.sharding`, or None for a replica. `only` limits the mesh's axes."""
    counts, places = [1] * len(shape), np.zeros((devices, len(shape)), int)
    if attribute is not None and devices > 1:
        sharding, mesh = sdy.TensorShardingAttr(attribute), mesh_of(module, attribute)
        if sharding.unreduced_axes:
            raise CompileError("IREE cannot compile a program that has unreduced shardings.")
        for index, dimension in enumerate(sharding.dimension_shardings):
            for axis in map(sdy.AxisRefAttr, sdy.DimensionShardingAttr(dimension).axes):
                if only is None or axis.name in only:
                    size, coordinates = _coordinates(mesh, axis, devices)
                    counts[index] *= size
                    places[:, index] = places[:, index] * size + coordinates
    return Tiling(tuple(shape), tuple(counts), tuple(map(tuple, places.tolist())))


def _coordinates(mesh: Mesh, axis: Any, devices: int) -> tuple[int, Any]:
    size = mesh.sizes[axis.name]
    coordinates = np.array([mesh.coordinate(device, axis.name) for device in range(devices)])
    if axis.sub_axis_info is None:
        return size, coordinates
    part = sdy.SubAxisInfoAttr(axis.sub_axis_info)
    return part.size, coordinates // (size // part.pre_size // part.size) % part.size
