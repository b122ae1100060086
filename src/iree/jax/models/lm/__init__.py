"""Language models from Hugging Face, on IREE. docs/language-models.md is the manual.

    from iree.jax.models import lm
    model = lm.load("HuggingFaceTB/SmolLM2-135M-Instruct", weight_dtype="int8")
    model.chat([{"role": "user", "content": "What is the capital of France?"}])

Importing this package imports neither JAX nor the compiler.
"""

from iree.jax.models.lm.generator import Generator
from iree.jax.models.lm.sampling import Sampling
from iree.jax.models.lm.store import export, export_c, load

__all__ = ["Generator", "Sampling", "export", "export_c", "load"]
