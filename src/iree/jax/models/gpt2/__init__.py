"""GPT-2 on IREE. docs/gpt2.md is the manual.

    from iree.jax.models import gpt2
    gpt2.load().generate(["zero one two three four"], max_new_tokens=3)

Importing this package imports neither JAX nor the compiler.
"""

from iree.jax.models.gpt2.loading import DEFAULT_MODEL, export, export_c, load
from iree.jax.models.gpt2.texts import read_text
from iree.jax.models.gpt2.training import finetune
from iree.jax.models.lm.generator import Generator
from iree.jax.models.lm.sampling import Sampling

__all__ = [
    "DEFAULT_MODEL",
    "Generator",
    "Sampling",
    "export",
    "export_c",
    "finetune",
    "load",
    "read_text",
]
