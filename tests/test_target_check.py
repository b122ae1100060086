"""The folders of `make target-check`, with a few cases of the corpus."""

import shlex
import subprocess
import sys

import pytest

from helpers import ROOT, needs_vulkan
from systems import SYSTEMS, on_systems

pytestmark = pytest.mark.conformance


def built(target, folder):
    script = ROOT / "tools/target_check/build.py"
    subprocess.run([sys.executable, script, target, folder / "check", "--every=100"], check=True)
    return folder / "check"


@needs_vulkan
def test_a_folder_with_wheels(tmp_path):
    folder = built("vulkan", tmp_path)
    (damaged, *_) = (folder / "corpus").iterdir()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    command = [sys.executable, "-S", folder / "check.py"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 1 and run.stdout.endswith("5 passed, 1 failed, 0 refused\n"), run
    assert run.stdout.count(" ms\n") == 3 and f"{damaged.stem}: FAILED" in run.stdout


@pytest.mark.parametrize("target", on_systems("riscv64-linux"))
def test_a_folder_of_c_libraries(target, tmp_path):
    compiler, runner = map(shlex.join, SYSTEMS[target])
    command = ["env", f"CC={compiler}", f"RUN={runner}", "sh", built(target, tmp_path) / "check.sh"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.stdout.endswith("6 passed, 0 failed\n") and run.stdout.count(" us\n") == 3, run
