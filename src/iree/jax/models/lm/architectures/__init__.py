"""One file for each `model_type`."""

from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.architectures.gpt2 import Gpt2
from iree.jax.models.lm.architectures.llama import Llama
from iree.jax.models.lm.architectures.mistral import Mistral
from iree.jax.models.lm.architectures.qwen2 import Qwen2
from iree.jax.models.lm.architectures.qwen3 import Qwen3

BY_MODEL_TYPE: dict[str, type[Architecture]] = {
    "gpt2": Gpt2,
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
}
