"""Turns a target into flags, and asks the compiler what a machine then needs."""

import functools
import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from iree.compiler.tools.binaries import find_tool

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
# Without these IREE keeps narrow types in 32-bit words, and gives wrong numbers. A module needs
# only those that it uses.
_NARROW_TYPES_IN_SPIRV = (
    *("cap:Int8", "cap:StorageBuffer8BitAccess", "ext:SPV_KHR_8bit_storage"),
    *("cap:Int16", "cap:Float16", "cap:StorageBuffer16BitAccess", "ext:SPV_KHR_16bit_storage"),
)
# Run again with other buffers, a reusable command buffer's copies give stale values on Vulkan.
_RECORD_EACH_TIME = "--iree-hal-indirect-command-buffers=false"
# IREE's newer matmuls crash it on complex results, on masks with AMD's buffer instructions, and on
# float16 before sm_80.
_OLDER_MATMULS = "--iree-codegen-llvmgpu-use-tile-and-fuse-matmul=false"
# Its newer reductions fail on some gradients of a softmax.
_OLDER_REDUCTIONS = "--iree-codegen-llvmgpu-use-reduction-vector-distribution=false"
_PLAIN_FLAGS = {
    "cuda": (_OLDER_MATMULS, _OLDER_REDUCTIONS),
    "hip": (_OLDER_MATMULS, _OLDER_REDUCTIONS, "--iree-rocdl-enable-buffer-instructions=false"),
}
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
    # For a CPU, the format of its code, and the text of the configuration that IREE gives LLVM.
    code_format: str = ""
    code_options: str = ""
    # Whether there is a plainer way: older flags for a GPU, and only maps for a CPU.
    is_tuned: bool = True

    def untuned(self) -> "Machine":
        """For a program that fails to compile otherwise."""
        plain = _PLAIN_FLAGS.get(self.platform.driver, ())
        return replace(self, flags=tuple(merge_flags(self.flags, plain)), is_tuned=False)

    @property
    def has_runtime(self) -> bool:
        """False for a C library, whose calls nothing can stop."""
        return self.platform.driver != C_DRIVER

    @property
    def runs_shaders(self) -> bool:
        return self.platform.driver in ("vulkan", "metal")

    @property
    def is_bare_metal(self) -> bool:
        return self.platform.name == "cortex-m"

    @property
    def is_windows(self) -> bool:
        return self.platform.name.endswith("windows")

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
        flags = merge_flags(flags, [f"{kind.architecture_flag}={target.architecture}"])
    if not kind.cpu:
        return _without_cpu_code(target, kind.driver, merge_flags(flags, target.flags))

    if target.cpu in _WITHOUT_FPU:
        flags = merge_flags(flags, _SOFT_FLOAT)
    flags = merge_flags(flags, [f"{_CPU}={target.cpu or kind.cpu}"], target.flags)
    found = _probe(target, flags)
    features = [*found["cpu_features"].split(","), *kind.features]
    features += [f"-{name}" for name in _UNDETECTABLE if f"+{name}" in features]
    enabled = {name[1:]: name[0] == "+" for name in (*features, *target.features) if name}
    # Spelled out, so that the flags say all about "host" that a shared cache needs to know.
    listing = ",".join("-+"[is_on] + name for name, is_on in enabled.items())
    flags = merge_flags(flags, [f"{_CPU}={found['cpu']}", f"{_FEATURES}={listing}"])
    if target.features:
        _probe(target, flags)
    architecture = cpu.architecture(found["target_triple"].partition("-")[0])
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
    is_vulkan = driver == "vulkan"
    described = _probe(target, flags) if is_vulkan or target != Target(target.name) else {}
    if target.architecture and "arch" not in described:
        raise OptionError(f"IREE knows no architecture {target.architecture!r}.")
    if is_vulkan:
        listing = ",".join([described["features"], *_NARROW_TYPES_IN_SPIRV])
        flags = merge_flags([f"--iree-vulkan-target-features={listing}", _RECORD_EACH_TIME], flags)
    lacks_doubles = driver == "metal" or (is_vulkan and "fp64" not in described["compute"])
    platform = Platform(target.name, driver, None, ())
    is_tuned = driver in _PLAIN_FLAGS
    return Machine(platform, tuple(flags), lacks_doubles=lacks_doubles, is_tuned=is_tuned)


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
    run = subprocess.run(command, input="module {}", capture_output=True, text=True, check=False)
    # For a name that it does not know, LLVM only warns.
    if run.returncode or "not a recognized" in run.stderr or "Unknown CPU" in run.stderr:
        cause = next(iter(run.stderr.splitlines()), f"exit status {run.returncode}")
        raise OptionError(f"IREE refuses {target}: {cause[:300]}")
    fields = re.findall(r'(\w+) = (?:"([^"]*)"|([\w|]+),)', run.stdout)
    code = re.search(r'<"llvm-cpu", "(?P<format>[^"]*)", \{(?P<options>.*)\}>]', run.stdout)
    described = {name: quoted or bare for name, quoted, bare in fields}
    return {"cpu_features": ""} | described | (code.groupdict() if code else {})
