"""`python -m iree.jax` is the `iree-jax` command."""

import sys

from iree.jax.cli import main

sys.exit(main())
