"""The backend's options. They are read from the environment when JAX starts its backends."""

import functools
import os
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

from iree.jax.errors import OptionError

if TYPE_CHECKING:
    from iree.jax.compiler.machines import Machine

AUTO = "auto"
# The target that each driver runs.
_TARGETS = {AUTO: "host", "local-sync": "host", "local-task": "host"} | {
    name: name for name in ("vulkan", "cuda", "hip", "metal")
}
_MOST_DEVICES = 256


@dataclass(frozen=True)
class Options:
    driver: str
    device_count: int
    flags: tuple[str, ...]

    @property
    def target(self) -> str:
        return _TARGETS[self.driver.partition(":")[0]]

    @functools.cached_property
    def is_on_cpu(self) -> bool:
        return self.target == "host"

    @property
    def device_kind(self) -> str:
        return "cpu" if self.is_on_cpu else self.target


@functools.cache
def current() -> Options:
    driver = os.environ.get("IREE_JAX_DRIVER") or AUTO
    if driver.partition("://")[0] not in _TARGETS or driver.startswith(f"{AUTO}:"):
        raise OptionError(f"IREE_JAX_DRIVER is {driver!r}, expected one of {', '.join(_TARGETS)}")
    count = os.environ.get("IREE_JAX_DEVICE_COUNT") or "1"
    if not (count.isdecimal() and 1 <= int(count) <= _MOST_DEVICES):
        raise OptionError(f"IREE_JAX_DEVICE_COUNT is {count!r}, expected 1 to {_MOST_DEVICES}")
    try:
        flags = shlex.split(os.environ.get("IREE_JAX_FLAGS", ""))
    except ValueError as error:
        raise OptionError(f"IREE_JAX_FLAGS cannot be split into flags: {error}") from None
    return Options(driver, int(count), tuple(flags))


def machine() -> "Machine":
    # Only now, since every program that uses JAX reads the options.
    from iree.jax.compiler import machines
    from iree.jax.compiler.targets import Target

    return machines.resolve(Target(current().target, flags=current().flags))
