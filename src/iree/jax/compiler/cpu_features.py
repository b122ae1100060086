"""Which instruction sets build on which. LLVM knows, but IREE does not pass it on."""

from collections.abc import Iterable

# Each feature that we or a loader look at, and those that LLVM takes to come directly with it.
_IMPLIED: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "ssse3": ("sse3",),
        "sse4a": ("sse3",),
        "sse4.1": ("ssse3",),
        "sse4.2": ("sse4.1",),
        "avx": ("sse4.2",),
        **dict.fromkeys(("avx2", "fma", "f16c"), ("avx",)),
        "fma4": ("avx", "sse4a"),
        "xop": ("fma4",),
        **dict.fromkeys(("avxvnni", "avxifma"), ("avx2",)),
        "avx512f": ("avx2", "fma", "f16c"),
        **dict.fromkeys(("avx512cd", "avx512vl", "avx512dq", "avx512bw"), ("avx512f",)),
        **dict.fromkeys(("avx512ifma", "avx512vnni", "avx512vpopcntdq"), ("avx512f",)),
        **dict.fromkeys(("avx512vbmi", "avx512vbmi2", "avx512bitalg"), ("avx512bw",)),
        **dict.fromkeys(("avx512bf16", "avx512fp16"), ("avx512bw",)),
        **dict.fromkeys(("amx-int8", "amx-bf16"), ("amx-tile",)),
    },
    "aarch64": {
        **dict.fromkeys(("dotprod", "i8mm", "bf16", "rdm", "complxnum", "sha2"), ("neon",)),
        "sha3": ("sha2",),
        "fp16fml": ("fullfp16", "neon"),
        "sve": ("fullfp16",),
        **dict.fromkeys(("sve2", "f32mm", "f64mm"), ("sve",)),
        **dict.fromkeys(("sve2p1", "sve2-aes", "sve2-bitperm", "sve2-sha3", "sve2-sm4"), ("sve2",)),
        "sme": ("bf16", "fullfp16"),
        "sme2": ("sme",),
    },
    "riscv64": {"zvfh": ("zvfhmin",)},
}


def settle(architecture: str, changes: Iterable[str]) -> dict[str, bool]:
    """Whether each feature is on after changes such as "+avx2" and "-sve", as LLVM applies them.

    The latest change comes last, so that LLVM also applies it to features that are not listed here.
    """
    implied, enabled = _IMPLIED.get(architecture, {}), dict[str, bool]()

    def turn(name: str, is_on: bool) -> None:
        above = [other for other, bases in implied.items() if name in bases]
        for other in implied.get(name, ()) if is_on else above:
            if enabled.get(other, False) != is_on:
                turn(other, is_on)
        enabled.pop(name, None)
        enabled[name] = is_on

    for change in filter(None, changes):
        turn(change[1:], change[0] == "+")
    return enabled
