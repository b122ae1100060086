"""Keeps tests from using a program that they have not asked for.

`make test` installs only Python packages, and CI installs much more. So a test sees no PATH but its
virtual environment's until it asks for a program, and is skipped if this machine lacks that.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

# In the environment, since pytest's workers start after PATH has been emptied.
_FULL_PATH = os.environ.setdefault("TEST_FULL_PATH", os.environ.get("PATH", ""))


def hide():
    os.environ["PATH"] = str(Path(sys.executable).parent)


def require(*programs):
    """Gives the running test the whole PATH, or skips it. The mark `needs` does so too."""
    if missing := [str(name) for name in programs if not shutil.which(name, path=_FULL_PATH)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    os.environ["PATH"] = _FULL_PATH
