"""One file for each `model_type`."""

from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.architectures.gemma3 import Gemma3, Gemma3WithVision
from iree.jax.models.lm.architectures.gpt2 import Gpt2
from iree.jax.models.lm.architectures.llama import Llama
from iree.jax.models.lm.architectures.mistral import Mistral
from iree.jax.models.lm.architectures.phi3 import Phi3
from iree.jax.models.lm.architectures.qwen2 import Qwen2
from iree.jax.models.lm.architectures.qwen3 import Qwen3
from iree.jax.models.lm.architectures.qwen3_moe import Qwen3Moe
from iree.jax.models.lm.architectures.smollm3 import SmolLm3

BY_MODEL_TYPE: dict[str, type[Architecture]] = {
    "gemma3": Gemma3WithVision,
    "gemma3_text": Gemma3,
    "gpt2": Gpt2,
    "llama": Llama,
    "mistral": Mistral,
    "phi3": Phi3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "smollm3": SmolLm3,
}
