"""Self-tests this folder's modules, and times three. It installs nothing, and needs no network."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
_LONGEST_SECONDS = 600
_TIMING = """
import statistics, sys, timeit
import iree.jax as ij
module, (x,) = ij.load(*sys.argv[1:]), ij.inspect(sys.argv[1]).procedures["main"].sample()
first = timeit.timeit(lambda: module(x), number=1)
times = timeit.repeat(lambda: module(x), number=1, repeat=max(3, min(100, int(2 / first))))
print(f"{1000 * statistics.median(times):.3g} ms")
"""


def unpack_wheels(folder: str) -> None:
    for wheel in (HERE / "wheels").glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, folder)).chmod(0o755)


def run(packages: str, *arguments: object) -> tuple[bool, str]:
    """In a process of its own, which sees only the wheels, and whose crash ends nothing else."""
    try:
        done = subprocess.run(
            [sys.executable, "-S", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": packages},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LONGEST_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False, f"It took over {_LONGEST_SECONDS} s."
    if done.returncode:
        return False, (done.stdout + done.stderr).strip() or f"Exit status {done.returncode}."
    return True, done.stdout.strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cuda://1")
    device = parser.parse_args().device
    contents = json.loads((HERE / "contents.json").read_text())
    print(f"{contents['target']} on {platform.platform()}, Python {platform.python_version()}")
    paths, failed = sorted(HERE.glob("*/*.vmfb")), 0
    with tempfile.TemporaryDirectory() as packages:
        unpack_wheels(packages)
        works, devices = run(packages, "-c", "import iree.jax as ij; print(ij.devices())")
        print(devices)
        if not works:
            print(f"The wheels are for Python {contents['python']}, and do not work here.")
            return 1
        for path in paths:
            options = [f"--device={device}"] if device else []
            passed, text = run(packages, "-m", "iree.jax", "self-test", path, *options)
            if passed and path.parent.name == "timed":
                passed, text = run(packages, "-c", _TIMING, path, *filter(None, [device]))
            failed += not passed
            if not passed or path.parent.name == "timed":
                print(f"{path.stem}: {'' if passed else 'FAILED. '}{text}", flush=True)
    print(f"{len(paths) - failed} passed, {failed} failed, {len(contents['refused'])} refused")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
