"""What generation needs of an architecture."""

import abc
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

Params = Mapping[str, Any]
Shapes = dict[str, tuple[int, ...]]

HEAD = "lm_head.weight"
FULL, SLIDING = "full_attention", "sliding_attention"
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), jax.nn.gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


class Attend(Protocol):
    """Causal attention, on arrays [batch, length, heads, head size]. The queries come scaled.

    With a `window`, each query sees only that many tokens, itself included.
    """

    def __call__(
        self, layer: int, queries: Array, keys: Array, values: Array, window: int | None = None
    ) -> Array: ...


class Sizes(NamedTuple):
    layers: int
    key_heads: int
    head_size: int
    positions: int


@dataclass(frozen=True)
class Architecture(abc.ABC):
    """Its fields are those of config.json that inference depends on, with transformers' defaults.

    Parameters have the names and layouts of the checkpoint, less its `PREFIX`.
    """

    PREFIX: ClassVar[str]
    EMBEDDING: ClassVar[str]
    # Other names for fields. Where a file has both, the alias wins.
    ALIASES: ClassVar[Mapping[str, str]] = {}

    vocab_size: int
    tie_word_embeddings: bool
    eos_token_id: int | list[int] | None

    @classmethod
    def settings_in(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The contents of a config.json, by the names of the fields."""
        aliased = {name: config[alias] for alias, name in cls.ALIASES.items() if alias in config}
        return {**config, **aliased}

    @property
    @abc.abstractmethod
    def sizes(self) -> Sizes: ...

    @property
    def limit_on_positions(self) -> str:
        """A sentence on why `sizes` has fewer positions than config.json, if it has."""
        return ""

    @abc.abstractmethod
    def check(self) -> None:
        """Raises a ValueError that names a setting which is wrong or not implemented."""

    @abc.abstractmethod
    def shapes(self) -> Shapes:
        """Of all parameters but the head."""

    def parameter_name(self, key: str) -> str:
        """The name here of a tensor in the checkpoint."""
        return key.removeprefix(self.PREFIX)

    def parts(self) -> dict[str, Shapes]:
        """For each parameter that a checkpoint may store in pieces, those in memory order."""
        return {}

    @abc.abstractmethod
    def hidden(self, params: Params, tokens: Array, positions: Array, attend: Attend) -> Array:
        """From tokens [batch, length] to what the last layer gives for each."""

    @abc.abstractmethod
    def final_norm(self, params: Params, hidden: Array) -> Array: ...

    def logits(self, params: Params, hidden: Array) -> Array:
        """The scores of the next token, from hidden states [batch, width]."""
        head = params[HEAD if HEAD in params else self.EMBEDDING]
        return jnp.einsum("bd,vd->bv", self.final_norm(params, hidden), head.astype(hidden.dtype))


def look_up(table: Array, indices: Array) -> Array:
    return jnp.take(jnp.asarray(table, jnp.float32), indices, axis=0, mode="clip")


def require_counts(**settings: Any) -> None:
    for name, value in settings.items():
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} is {value!r}, so its sizes do not describe a model")


def require_layer_types(kinds: list[str] | None, layers: int) -> None:
    if kinds is not None:
        if len(kinds) != layers:
            raise ValueError("layer_types does not have one entry for each layer")
        if others := set(kinds) - {FULL, SLIDING}:
            raise ValueError(f"layer_types has {others.pop()!r}, which is not implemented")


def require_activation(name: Any) -> None:
    if name not in ACTIVATIONS:
        raise ValueError(f"unknown activation {name!r}")
