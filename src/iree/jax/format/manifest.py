"""What a module says about itself. docs/format.md describes the JSON."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from iree.jax.format import trees
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.trees import Tree

WEIGHTS_SCOPE = "model"
# Functions in every module. No Python name, and so no procedure's, holds a dollar sign.
MANIFEST_FUNCTION = "iree_jax$manifest"
GET_STATE_FUNCTION = "iree_jax$get_state"
SET_STATE_FUNCTION = "iree_jax$set_state"


@dataclass(frozen=True)
class Parameter:
    """A procedure's parameter. A static one has no `tree`, only its value's repr in `static`."""

    name: str
    tree: Tree | None
    static: str | None = None
    keyword_only: bool = False

    def to_json(self) -> dict[str, Any]:
        value = {"static": self.static} if self.tree is None else {"tree": trees.to_json(self.tree)}
        return {"name": self.name, "keyword_only": self.keyword_only, **value}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        if "static" in data:
            return cls(data["name"], None, data["static"], data["keyword_only"])
        return cls(data["name"], trees.from_json(data["tree"]), None, data["keyword_only"])


@dataclass(frozen=True)
class Signature:
    """A procedure. Its function in the module takes and returns the trees' leaves, in order."""

    name: str
    parameters: tuple[Parameter, ...]
    result: Tree

    @property
    def inputs(self) -> list[ArraySpec]:
        return [spec for p in self.parameters if p.tree for spec in trees.leaves(p.tree)]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "parameters": [parameter.to_json() for parameter in self.parameters],
            "result": trees.to_json(self.result),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        parameters = tuple(map(Parameter.from_json, data["parameters"]))
        return cls(data["name"], parameters, trees.from_json(data["result"]))


@dataclass(frozen=True)
class Platform:
    """What a machine needs in order to run a module. `architecture` is None without CPU code."""

    name: str
    driver: str
    architecture: str | None
    cpu_features: tuple[str, ...]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(data["name"], data["driver"], data["architecture"], tuple(data["cpu_features"]))


@dataclass(frozen=True)
class Manifest:
    """`state` lists the mutable globals by path, `weights` the stored arrays by key."""

    name: str
    is_function: bool
    procedures: tuple[Signature, ...]
    state: dict[str, ArraySpec]
    weights: dict[str, ArraySpec]
    external_weights: bool
    target: Platform
    producer: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "is_function": self.is_function,
            "procedures": [procedure.to_json() for procedure in self.procedures],
            "state": _named_to_json(self.state),
            "weights": _named_to_json(self.weights),
            "external_weights": self.external_weights,
            "target": asdict(self.target),
            "producer": self.producer,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            name=data["name"],
            is_function=data["is_function"],
            procedures=tuple(map(Signature.from_json, data["procedures"])),
            state=_named_from_json(data["state"]),
            weights=_named_from_json(data["weights"]),
            external_weights=data["external_weights"],
            target=Platform.from_json(data["target"]),
            producer=dict(data["producer"]),
        )


def _named_to_json(specs: dict[str, ArraySpec]) -> list[dict[str, Any]]:
    return [{"name": name, **spec.to_json()} for name, spec in specs.items()]


def _named_from_json(entries: list[dict[str, Any]]) -> dict[str, ArraySpec]:
    return {entry["name"]: ArraySpec.from_json(entry) for entry in entries}
