"""Writes a folder that tests and times a target on a machine with no JAX and no network."""

import argparse
import functools
import importlib.metadata
import json
import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
from workloads import TIMED

import iree.jax as ij

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
sys.path.append(str(ROOT / "tests"))

from conformance.cases import CASES  # noqa: E402

# IREE's runtime has no wheels for these, so they get C libraries, and less work.
_IN_C = ("aarch64-android", "aarch64-ios", "riscv64-linux", "wasm32", "cortex-m")
_SIZE, _SIZE_IN_C = 1024, 256
_PLATFORMS = {
    "x86_64-windows": "win_amd64",
    "aarch64-linux": "manylinux_2_28_aarch64",
    "aarch64-macos": "macosx_14_0_arm64",
    "metal": "macosx_14_0_arm64",
}


def export(target: ij.Target, folder: Path, name: str) -> str | None:
    """Why the case cannot be exported, if it cannot."""
    is_in_c = target.name in _IN_C
    path = folder / ("timed" if name in TIMED else "corpus") / name.replace("/", "-")
    with jax.enable_x64(name.startswith("x64/")):
        if name in TIMED:
            function, *args = TIMED[name](_SIZE_IN_C if is_in_c else _SIZE)
        else:
            function, args = CASES[name]()
        try:
            if is_in_c:
                ij.export_c(
                    function,
                    *args,
                    path=path / "model",
                    target=target,
                    self_test=True,
                    weights="embedded",
                )
            else:
                ij.export(function, *args, target=target, self_test=True).save(f"{path}.vmfb")
        except ij.CompileError as error:
            return str(error).splitlines()[0]
        if is_in_c and name in TIMED:
            largest = max(args[0].size, jax.eval_shape(function, *args).size)
            (path / "timed.h").write_text(f"#define ELEMENTS {largest}\n")
    return None


def add_wheels(folder: Path, system: str | None, python: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # Without a C compiler the wheel has no JAX backend, and suits every platform.
    subprocess.run(
        [*pip, "wheel", "--no-deps", "-w", folder, ROOT],
        env=os.environ | {"CC": "no-such-compiler"},
        check=True,
    )
    runtime = f"iree-base-runtime=={importlib.metadata.version('iree-base-runtime')}"
    download = [*pip, "download", "--only-binary=:all:", "-d", folder, "--python-version", python]
    # pip takes wheels for older macOS of its own accord, but none for older Linux.
    older = [system.replace("manylinux_2_28", "manylinux2014")] if system else []
    download += [f"--platform={name}" for name in filter(None, (system, *older))]
    subprocess.run([*download, runtime, *folder.glob("*.whl")], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=ij.targets())
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu", help="as for iree-jax export")
    parser.add_argument("--architecture", help="the GPU's, such as gfx1100")
    parser.add_argument("--platform", help="of the wheels, as pip names it")
    parser.add_argument("--python", default=platform.python_version(), help="of the wheels")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth case")
    arguments = parser.parse_args()
    target = ij.Target(arguments.target, cpu=arguments.cpu, architecture=arguments.architecture)
    folder: Path = arguments.folder
    if folder.exists() and any(folder.iterdir()) and not (folder / "contents.json").exists():
        parser.error(f"{folder} holds something else than a check")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "check")).mkdir()
        if target.name not in _IN_C:
            system = arguments.platform or _PLATFORMS.get(target.name)
            add_wheels(draft / "wheels", system, arguments.python)
        scripts = ("check.sh", "main.c") if target.name in _IN_C else ("check.py",)
        for script in scripts:
            shutil.copy(HERE / script, draft)
        names = [*TIMED, *list(CASES)[:: arguments.every]]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            reasons = pool.map(functools.partial(export, target, draft), names)
            refused = {name: why for name, why in zip(names, reasons, strict=True) if why}
        contents = {"target": target.name, "python": arguments.python, "refused": refused}
        (draft / "contents.json").write_text(json.dumps(contents, indent=2))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"Wrote {folder}, of {size / 1e6:.0f} MB. Copy it to the machine, and run {scripts[0]}.")
    print(f"{len(refused)} of {len(names)} programs were refused at export: {', '.join(refused)}")


if __name__ == "__main__":
    main()
