"""The compiler stays within its limits, and dies with its parent."""

import contextlib
import subprocess
import sys
import time

import jax.numpy as jnp
import psutil
import pytest

import iree.jax as ij
from iree.jax.compiler.toolchain import driver, supervision

from helpers import normal


@pytest.fixture
def endless_compiler(tmp_path, empty_cache, monkeypatch):
    path = tmp_path / "iree-compile"
    path.write_text(f"#!{sys.executable}\nimport time\nheld = b'x' * 2**26\ntime.sleep(600)\n")
    path.chmod(0o755)
    monkeypatch.setattr(driver, "find_tool", lambda _: str(path))


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("IREE_JAX_COMPILE_SECONDS", "0.2", "ran for over 0.2 s. IREE_JAX_COMPILE_SECONDS sets"),
        ("IREE_JAX_COMPILE_MB", "50", "needed over 50 MB. IREE_JAX_COMPILE_MB sets"),
        ("IREE_JAX_COMPILE_MB", "lots", "IREE_JAX_COMPILE_MB is 'lots', expected a number"),
    ],
)
def test_a_limit_ends_the_compile(endless_compiler, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ij.Error, match=message):
        ij.export(jnp.negative, normal(3))
    assert not any("iree-compile" in " ".join(x.cmdline()) for x in psutil.Process().children())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a child with its parent")
def test_the_compiler_dies_with_its_parent():
    code = f"from {supervision.__name__} import run; run(['/bin/sleep', '600'], b'')"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        while not (
            found := [x for x in psutil.Process(parent.pid).children() if x.name() == "sleep"]
        ):
            assert parent.poll() is None
            time.sleep(0.02)
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        # Without an init that reaps it, it stays a zombie.
        for _ in range(1000):
            if found[0].status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.02)
        found[0].kill()
        pytest.fail("the compiler outlived its parent")
