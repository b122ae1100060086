"""IREE's native runtime, without the package `iree.runtime` around it.

That package imports ml_dtypes, whose release 0.7 can take over a second to start. Only modules
with bfloat16 or float8 in their signatures need it.
"""

import sys

from iree.jax.errors import Error

# `loans` and the backend rely on the GIL, and on where an object keeps its reference count.
if "free-threading" in sys.version:
    raise Error("iree-jax does not run on free-threaded Python. Use a build that has the GIL.")

from iree._runtime.libs import _runtime as rt
from iree._runtime_libs.version import VERSION

__all__ = ["VERSION", "rt"]

# Its report at exit would list the devices that stay open on purpose.
rt.disable_leak_checker()
