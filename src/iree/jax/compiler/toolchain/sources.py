"""What a cache must know of the code that compiles."""

import hashlib

import numpy as np
from iree.compiler import version

from iree.jax.format import code

# Taken on import, since an upgrade changes the files but not the code that this process runs.
_DIGEST = hashlib.sha256(
    code.digest() + repr((version.VERSION, version.REVISIONS, np.__version__)).encode()
).digest()


def digest() -> bytes:
    """A hash of our code, and of the releases of IREE and NumPy. JAX only makes the input."""
    return _DIGEST
