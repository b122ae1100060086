"""Turns a target into flags, and asks the compiler what a machine then needs."""

import functools
import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler import cpu_features
from iree.jax.compiler.targets import KINDS, Target
from iree.jax.errors import OptionError
from iree.jax.format.manifest import Platform
from iree.jax.runtime import cpu

_CPU, _FEATURES = "--iree-llvmcpu-target-cpu", "--iree-llvmcpu-target-cpu-features"
# LLVM would use these of its own accord, and a loader could not tell that a machine lacks them.
_UNDETECTABLE = (
    *("avxifma", "avxneconvert", "avxvnni", "avxvnniint16", "avxvnniint8", "gfni", "tbm"),
    *("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu"),
)
# A shader is compiled as if its GPU had every type. It needs only those that it uses.
_ALL_TYPES = "compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8"
_NARROW_STORAGE = (
    *("cap:StorageBuffer8BitAccess", "ext:SPV_KHR_8bit_storage"),
    *("cap:StorageBuffer16BitAccess", "ext:SPV_KHR_16bit_storage"),
)
# IREE has no description of these, and their drivers compile PTX for any older architecture.
_NEWER_THAN_KNOWN = {"sm_90": "sm_89", "sm_100": "sm_89", "sm_103": "sm_89"}
_CODE = re.compile(
    r'executable\.target(?P<description><"[\w-]+", "(?P<format>[^"]*)", \{(?P<options>.*)\}>)]'
)
_WITHOUT_FPU = ("cortex-m0", "cortex-m0plus", "cortex-m1", "cortex-m3", "cortex-m23")
_SOFT_FLOAT = (
    "--iree-llvmcpu-target-triple=thumbv6m-unknown-none-eabi",
    "--iree-llvmcpu-target-float-abi=soft",
)
# Stands in for the driver of a C library, whose code IREE's runtime will not run.
C_DRIVER = "local-inline"
# Each row of a tile may need a register for its address.
_MOST_ROWS = 8
# In float32, a cache line, and whole vectors of every CPU.
LINE_PANEL = 16


@dataclass(frozen=True)
class Tiles:
    """How a CPU's registers are used for float32.

    A vector has `lanes` elements. A matmul is summed in tiles of `rows` by `panel` columns.
    Weights are packed in panels that wide, unless there is a narrower `weight_panel`.
    """

    lanes: int
    panel: int
    rows: int
    weight_panel: int = 0

    @property
    def packed_panel(self) -> int:
        return self.weight_panel or self.panel

    @property
    def streams(self) -> int:
        """How many packed panels a tile reads side by side."""
        return self.panel // self.packed_panel

    def narrowed(self, panel: int) -> "Tiles":
        """For fewer columns, which leave registers for more rows."""
        vectors = math.ceil(panel / self.lanes)
        most = min(self.rows * self.panel // self.lanes // vectors, _MOST_ROWS)
        return Tiles(self.lanes, panel, most) if panel < self.panel else self


@dataclass(frozen=True)
class Machine:
    """`tiles` is None where no code for a CPU is generated. `features` are all that it may use."""

    platform: Platform
    flags: tuple[str, ...]
    tiles: Tiles | None = None
    # Not in a cache's key, where a set's order would vary. The flags list them too.
    features: frozenset[str] = field(default=frozenset(), repr=False)
    lacks_doubles: bool = False
    # The format of its code, and the text of IREE's description of it: for a CPU, the options.
    code_format: str = ""
    code_options: str = ""
    # False for a program that fails to compile otherwise. Each operation is then a plain kernel.
    is_tuned: bool = True

    def untuned(self) -> "Machine":
        return replace(self, is_tuned=False)

    @property
    def has_runtime(self) -> bool:
        """False for a C library, whose calls nothing can stop."""
        return self.platform.driver != C_DRIVER

    @property
    def runs_shaders(self) -> bool:
        return self.platform.driver in ("vulkan", "metal")

    @property
    def is_interpreted(self) -> bool:
        return self.platform.name == "vmvx"

    @property
    def is_bare_metal(self) -> bool:
        return self.platform.name == "cortex-m"

    @property
    def is_windows(self) -> bool:
        """Whether the object files are for Windows. Those of a module are for no system."""
        return self.code_format.startswith("system-dll")

    @property
    def is_wasm(self) -> bool:
        return self.platform.architecture == "wasm32"


@functools.cache
def resolve_levels(target: Target, has_integer_matmuls: bool) -> tuple[Machine, ...]:
    """The machines that a module has code for, the fastest first. The last is the target's own."""
    baseline, kind = resolve(target), KINDS[target.name]
    levels = [x for x in kind.levels if has_integer_matmuls or not x.is_for_integers]
    if not levels or target.cpu or target.features or any(_CPU in x for x in target.flags):
        return (baseline,)
    faster = [resolve(replace(target, cpu=x.cpu, features=x.features)) for x in levels]
    return tuple(map(_sharing_weights, (*faster, baseline)))


def _sharing_weights(machine: Machine) -> Machine:
    assert machine.tiles
    lanes, panel, rows = machine.tiles.lanes, machine.tiles.panel, machine.tiles.rows
    wider = max(panel, LINE_PANEL)
    return replace(machine, tiles=Tiles(lanes, wider, rows * panel // wider, LINE_PANEL))


@functools.cache
def resolve(target: Target) -> Machine:
    kind = KINDS[target.name]
    flags = list(kind.flags)
    if target.architecture:
        known = _NEWER_THAN_KNOWN.get(target.architecture, target.architecture)
        flags = merge_flags(flags, [f"{kind.architecture_flag}={known}"])
    if not kind.cpu:
        return _without_cpu_code(target, kind.driver, merge_flags(flags, target.flags))

    if target.cpu in _WITHOUT_FPU:
        flags = merge_flags(flags, _SOFT_FLOAT)
    flags = merge_flags(flags, [f"{_CPU}={target.cpu or kind.cpu}"], target.flags)
    found = _probe(target, flags)
    architecture = cpu.architecture(found["target_triple"].partition("-")[0])
    features = [*found["cpu_features"].split(","), *kind.features]
    if f"{_CPU}=host" in flags and architecture != "x86_64":
        # LLVM goes by the processor's name, which it may not know, and a system may hide features.
        features += ["-+"[x in cpu.features()] + x for x in cpu.DETECTABLE.get(architecture, ())]
    features += [f"-{name}" for name in _UNDETECTABLE if f"+{name}" in features]
    enabled = cpu_features.settle(architecture, [*features, *target.features])
    # Spelled out, so that the flags say all about "host" that a shared cache needs to know.
    listing = ",".join("-+"[is_on] + name for name, is_on in enabled.items())
    flags = merge_flags(flags, [f"{_CPU}={found['cpu']}", f"{_FEATURES}={listing}"])
    if target.features:
        _probe(target, flags)
    needed = tuple(name for name in cpu.DETECTABLE.get(architecture, ()) if enabled.get(name))
    platform = Platform(target.name, kind.driver, architecture, needed)
    usable = frozenset(name for name, is_on in enabled.items() if is_on)
    options = re.sub(r'cpu_features = "[^"]*"', f'cpu_features = "{listing}"', found["options"])
    tiles, code = _tiles(architecture, needed), (found["format"], options)
    return Machine(platform, tuple(flags), tiles, usable, False, *code)


def _tiles(architecture: str, features: Sequence[str]) -> Tiles:
    """As many accumulators as leave room for the operands, in 32 vector registers or in 16."""
    if "avx512f" in features:
        return Tiles(lanes=16, panel=64, rows=6)
    if "avx" in features:
        return Tiles(lanes=8, panel=16, rows=6)
    if architecture == "aarch64":
        return Tiles(lanes=4, panel=16, rows=6)
    return Tiles(lanes=4, panel=8, rows=4)


def _without_cpu_code(target: Target, driver: str, flags: list[str]) -> Machine:
    found = _probe(target, flags)
    if target.architecture and "arch" not in found:
        raise OptionError(f"IREE knows no architecture {target.architecture!r}.")
    platform, description = Platform(target.name, driver, None, ()), found["description"]
    machine = Machine(platform, tuple(flags), code_format=found["format"], code_options=description)
    if not machine.runs_shaders:
        return machine
    description = re.sub(r"compute = [\w|]+, storage = [\w|]+", _ALL_TYPES, description)
    description = description.replace("cap:Shader", ",".join(["cap:Shader", *_NARROW_STORAGE]))
    return replace(machine, code_options=description, lacks_doubles="fp64" not in found["compute"])


def merge_flags(*groups: Sequence[str]) -> list[str]:
    """The flags of all groups. A later group overrides an earlier one's flag of the same name."""
    merged: list[str] = []
    for group in groups:
        names = {flag.partition("=")[0] for flag in group}
        merged = [flag for flag in merged if flag.partition("=")[0] not in names] + list(group)
    return merged


def _probe(target: Target, flags: Sequence[str]) -> dict[str, str]:
    """The text fields of IREE's description of the machine."""
    command = [find_tool("iree-compile"), *merge_flags(flags, ["--compile-to=preprocessing"]), "-"]
    run = subprocess.run(
        command, input="module {}", capture_output=True, errors="replace", check=False
    )
    # For a name that it does not know, LLVM only warns.
    if run.returncode or "not a recognized" in run.stderr or "Unknown CPU" in run.stderr:
        cause = next(iter(run.stderr.splitlines()), f"exit status {run.returncode}")
        raise OptionError(f"IREE refuses {target}: {cause[:300]}")
    fields = re.findall(r'(\w+) = (?:"([^"]*)"|([\w|]+),)', run.stdout)
    code = _CODE.search(run.stdout)
    described = {name: quoted or bare for name, quoted, bare in fields}
    return {"cpu_features": ""} | described | (code.groupdict() if code else {})
