"""`iree-jax targets` and `doctor`."""

import argparse
import importlib.metadata
import platform
from typing import Any

import numpy as np

import iree.jax as ij
from iree.jax.cli import common
from iree.jax.errors import first_line
from iree.jax.format import files

_PACKAGES = ("iree-jax", "iree-base-runtime", "iree-base-compiler", "jax", "jaxlib", "numpy")
# The drivers whose code runs on any of their devices.
_TARGETS = {
    "local-sync": "host",
    "local-task": "host",
    "vulkan": "vulkan",
    "cuda": "cuda",
    "metal": "metal",
}


def add_commands(commands: Any) -> None:
    for name, summary, run in (
        ("targets", "list the machines that can be compiled for", _targets),
        ("doctor", "show versions and devices, and test that they work", _doctor),
    ):
        common.add_json_option(common.add_command(commands, name, summary, run))


def _targets(arguments: argparse.Namespace) -> None:
    common.report(arguments, ij.targets(), common.table(list(ij.targets().items())))


def _doctor(arguments: argparse.Namespace) -> None:
    versions = {"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES}
    runtime, compiler = versions["iree-base-runtime"], versions["iree-base-compiler"]
    problems = []
    if compiler and compiler != runtime:
        problems.append(f"IREE's compiler is {compiler} and its runtime {runtime}: match them.")
    devices = ij.devices()
    tests = {}
    for device in devices:
        try:
            tests[device] = _self_test(device, can_compile=bool(compiler and versions["jax"]))
        except Exception as error:  # Whatever a broken install raises is the finding.
            tests[device] = "failed"
            problems.append(f"The test on {device} failed: {first_line(error)}")
    data = {
        "ok": not problems,
        "versions": versions,
        "system": platform.platform(),
        "cache": str(ij.cache_dir()),
        "devices": devices,
        "self_test": tests,
        "problems": problems,
    }
    facts = [(name, version or "not installed") for name, version in versions.items()]
    facts += [(name, str(data[name])) for name in ("system", "cache")]
    rows = [(device, tests[device], description) for device, description in devices.items()]
    lines = [*common.table(facts), "", *common.table([("device", "self-test", ""), *rows])]
    common.report(arguments, data, lines)
    if problems:
        raise ij.Error(" ".join(problems))


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _self_test(device: str, can_compile: bool) -> str:
    """Exports, saves, loads and calls a small layer."""
    if not can_compile:
        return "needs '.[export]'"
    if device.partition(":")[0] not in _TARGETS:
        return "needs its architecture"
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 16), np.float32), rng.standard_normal((16, 32), np.float32)
    target = _TARGETS[device.partition(":")[0]]
    artifact = ij.export(lambda x: abs(x @ w), x, target=target, weights="external")
    with files.temporary_folder() as folder:
        artifact.save(path := folder / "layer.vmfb")
        if not np.allclose(ij.load(path, device)(x), abs(x @ w), atol=1e-4):
            raise ij.Error("a matrix product is wrong")
    return "passed"
