"""Says what the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

_FEATURES = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "amx_tile": "AMX"}


def cores() -> int:
    return len(os.sched_getaffinity(0))


def processor() -> str:
    """Its name, numbers and features. A virtual machine may give several generations one name."""
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text()))
    numbers = ("cpu family", "model", "CPU implementer", "CPU part")
    details = [f"{key.removeprefix('cpu ')} {facts[key]}" for key in numbers if key in facts]
    details += (name for flag, name in _FEATURES.items() if flag in facts.get("flags", "").split())
    name = facts.get("model name", platform.machine())
    return f"{cores()} cores of {name} ({', '.join(details)})"


def software() -> str:
    names = {"JAX": "jax", "IREE": "iree-base-runtime", "NumPy": "numpy", "SciPy": "scipy"}
    names |= {"ONNX Runtime": "onnxruntime", "llama-cpp-python": "llama-cpp-python"}
    return ", ".join(f"{name} {version(package)}" for name, package in names.items())
