"""Where a processor reports the instruction sets that LLVM uses of its own accord."""

from iree.jax.compiler.machines import Machine

_EAX, _EBX, _ECX, _EDX = range(4)
_AT_HWCAP, _AT_HWCAP2 = 16, 26

# By CPUID's leaf, subleaf and register, or by the entry of Linux's auxiliary vector: the bits.
_BITS: dict[str | None, dict[tuple[int, int, int], dict[str, int]]] = {
    "x86_64": {
        (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}
        | {"avx": 28, "fma": 12, "f16c": 29, "movbe": 22},
        (7, 0, _EBX): {"avx2": 5, "bmi": 3, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
        | {"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
        (7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}
        | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
        (7, 0, _EDX): {"avx512fp16": 23},
        (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
        (0x80000001, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
    },
    "aarch64": {
        (_AT_HWCAP, 0, 0): {"lse": 8, "fullfp16": 9, "rdm": 12, "complxnum": 14, "sha3": 17}
        | {"dotprod": 20, "sve": 22, "fp16fml": 23},
        (_AT_HWCAP2, 0, 0): {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14},
    },
    "riscv64": {(_AT_HWCAP, 0, 0): {"v": 21}},
}


def rows(machine: Machine) -> list[str]:
    """Each feature that the machine's code may use, as a `Feature` of templates/processor.c."""
    return [
        f'{{"{name}", {leaf:#x}, {subleaf}, {word}, {bit}}}'
        for (leaf, subleaf, word), bits in _BITS.get(machine.platform.architecture, {}).items()
        for name, bit in bits.items()
        if name in machine.features
    ]
