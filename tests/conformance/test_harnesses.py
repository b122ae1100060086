"""A seeded slice of JAX's own tests of its primitives. `make harnesses` runs more."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.conformance
def test_a_slice_passes_and_the_run_resumes(tmp_path):
    results = tmp_path / "results.jsonl"
    command = [sys.executable, Path(__file__).with_name("harnesses.py"), "--results", results]
    for count in (10, 30):
        subprocess.run([*command, f"--sample={count}"], check=True)
    outcomes = [json.loads(line)[1] for line in results.read_text().splitlines()]
    assert outcomes == ["pass"] * 30
