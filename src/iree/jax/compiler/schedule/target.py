"""What the scheduler knows of a CPU."""

from typing import NamedTuple

from iree.jax.compiler.machines import Machine


class Target(NamedTuple):
    """A vector has `lanes` of 32 bits. If it `has_masks`, they cost a load or a store nothing."""

    lanes: int
    has_masks: bool

    @classmethod
    def of(cls, machine: Machine) -> "Target":
        assert machine.tiles
        return cls(machine.tiles.lanes, "avx512bw" in machine.features)
