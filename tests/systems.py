"""How a C program for each target is built, and run under an emulator."""

import sys
from typing import NamedTuple

import pytest

from helpers import ROOT, on_aarch64

BOARD = ROOT / "examples/bare_metal"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target"]
needs = pytest.mark.needs


class System(NamedTuple):
    compiler: list
    runner: list = ()


SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
HOST = System(["cc", *SANITIZERS])
SYSTEMS = {
    "aarch64-linux": System(["aarch64-linux-gnu-gcc"], on_aarch64("cortex-a53")),
    "riscv64-linux": System(["riscv64-linux-gnu-gcc", "-static"], ["qemu-riscv64"]),
    "wasm32": System(
        [*ZIG, "wasm32-wasi", "-O1"], ["node", "--no-warnings", ROOT / "tests/wasi.mjs"]
    ),
    "cortex-m": System(
        [
            *("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-Os", "-nostartfiles"),
            *("-Wl,-z,noexecstack", f"-I{BOARD}", f"-T{BOARD}/board.ld", BOARD / "board.c"),
        ],
        [
            *("qemu-system-arm", "-M", "mps2-an386", "-display", "none"),
            *("-chardev", "stdio,id=out"),
            *("-semihosting-config", "enable=on,chardev=out", "-kernel"),
        ],
    ),
}


def on_systems(*targets):
    """Parameters for these targets."""
    return [
        pytest.param(name, marks=needs(SYSTEMS[name].compiler[0], SYSTEMS[name].runner[0]))
        for name in targets
    ]
