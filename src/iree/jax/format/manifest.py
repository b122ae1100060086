"""What a module says about itself. docs/format.md describes the JSON."""

import dataclasses
import functools
from dataclasses import asdict, dataclass
from typing import Any, Self

from iree.jax.format import callbacks, sizes, trees
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.fields import checked, distinct, field, items, optional
from iree.jax.format.trees import Tree

WEIGHTS_SCOPE = "model"
# Functions in every module. No Python name, and so no procedure's, holds a dollar sign.
MANIFEST_FUNCTION = "iree_jax$manifest"
GET_STATE_FUNCTION = "iree_jax$get_state"
SET_STATE_FUNCTION = "iree_jax$set_state"


@dataclass(frozen=True)
class Parameter:
    """A procedure's parameter.

    A static one has no `tree`, but its value's repr in `static`, and its `identities` before and
    after tracing, which may have filled a cache in it.
    """

    name: str
    tree: Tree | None
    static: str | None = None
    keyword_only: bool = False
    identities: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        static = {"static": self.static, "identities": list(self.identities)}
        value = static if self.tree is None else {"tree": trees.to_json(self.tree)}
        return {"name": self.name, "keyword_only": self.keyword_only, **value}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        static = optional(data, "static", str)
        tree = trees.from_json(field(data, "tree", dict)) if static is None else None
        known = items(data, "identities", str) if "identities" in data else ()
        return cls(field(data, "name", str), tree, static, field(data, "keyword_only", bool), known)


@dataclass(frozen=True)
class Signature:
    """A procedure. Its function in the module takes and returns the trees' leaves, in order.

    `constraints` relate its symbolic sizes, with `==` or `>=`. A procedure with `variants` has a
    function for each, and a call takes the first that fits.
    """

    name: str
    parameters: tuple[Parameter, ...]
    result: Tree
    constraints: tuple[str, ...] = ()
    variants: tuple["Variant", ...] = ()

    @property
    def functions(self) -> list["Signature"]:
        return [variant.signature for variant in self.variants] or [self]

    @functools.cached_property
    def named_inputs(self) -> list[tuple[str, ArraySpec]]:
        return [leaf for p in self.parameters if p.tree for leaf in trees.paths(p.tree, p.name)]

    @property
    def inputs(self) -> list[ArraySpec]:
        return [spec for _, spec in self.named_inputs]

    @functools.cached_property
    def outputs(self) -> list[ArraySpec]:
        return list(trees.leaves(self.result))

    @functools.cached_property
    def symbolic_sizes(self) -> list[tuple[int, int, str]]:
        """Each one's input, axis and text."""
        return [
            (index, axis, size)
            for index, spec in enumerate(self.inputs)
            for axis, size in enumerate(spec.shape)
            if isinstance(size, str)
        ]

    def check_sizes(self) -> None:
        """Raises ValueError unless the arguments' shapes determine every symbolic size."""
        known = sizes.solve([(text, 1) for _, _, text in self.symbolic_sizes])
        used = [sizes.parse(s) for spec in self.outputs for s in spec.shape if isinstance(s, str)]
        used += [side for text in self.constraints for side in sizes.parse_constraint(text)[::2]]
        if unknown := sizes.variables(*used) - known.keys():
            raise ValueError(f"no argument has the size {min(unknown)}")

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "parameters": [parameter.to_json() for parameter in self.parameters],
            "result": trees.to_json(self.result),
            **({"constraints": list(self.constraints)} if self.constraints else {}),
            **({"variants": [x.to_json() for x in self.variants]} if self.variants else {}),
        }

    @classmethod
    def from_json(cls, data: Any) -> Self:
        signature = cls(
            field(data, "name", str),
            tuple(map(Parameter.from_json, items(data, "parameters", dict))),
            trees.from_json(field(data, "result", dict)),
            items(data, "constraints", str) if "constraints" in data else (),
            tuple(
                map(Variant.from_json, items(data, "variants", dict) if "variants" in data else ())
            ),
        )
        distinct([parameter.name for parameter in signature.parameters], "parameters")
        for function in signature.functions:
            function.check_sizes()
            if function.variants or _counts(function) != _counts(signature):
                raise ValueError("a variant does not fit its procedure")
        return signature


def _counts(signature: Signature) -> tuple[int, int]:
    return len(signature.inputs), len(signature.outputs)


@dataclass(frozen=True)
class Variant:
    """A procedure's function for some values of its symbolic sizes. The others stay symbolic."""

    sizes: dict[str, int]
    signature: Signature

    def __str__(self) -> str:
        return ", ".join(f"{name}={n}" for name, n in self.sizes.items()) or "symbolic sizes"

    def to_json(self) -> dict[str, Any]:
        return {"sizes": self.sizes, **self.signature.to_json()}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        listed = {name: checked(n, name, int) for name, n in field(data, "sizes", dict).items()}
        return cls(listed, Signature.from_json(data))


@dataclass(frozen=True)
class Platform:
    """What a machine needs in order to run a module. `architecture` is None without CPU code."""

    name: str
    driver: str
    architecture: str | None
    cpu_features: tuple[str, ...]

    @classmethod
    def from_json(cls, data: Any) -> Self:
        return cls(
            field(data, "name", str),
            field(data, "driver", str),
            optional(data, "architecture", str),
            items(data, "cpu_features", str),
        )


@dataclass(frozen=True)
class Manifest:
    """`state` lists the mutable globals by path, `weights` the stored arrays by key.

    `readers` are procedures that are known to write no state. With an `argument_alignment`, the
    code never writes an argument, and reads any that is aligned to so many bytes. `state_origins`
    gives, for a global that starts from the same array as an earlier place, that place's path.
    `imports` are the functions that its host supplies, by number.
    """

    name: str
    is_function: bool
    procedures: tuple[Signature, ...]
    state: dict[str, ArraySpec]
    weights: dict[str, ArraySpec]
    external_weights: bool
    target: Platform
    producer: dict[str, str]
    readers: tuple[str, ...] = ()
    argument_alignment: int | None = None
    state_origins: dict[str, str] = dataclasses.field(default_factory=dict)
    imports: tuple[callbacks.Import, ...] = ()

    def writes_state(self, procedure: str) -> bool:
        return bool(self.state) and procedure not in self.readers

    @property
    def format_version(self) -> int:
        """The first version that can describe it, so that as many releases as can will load it."""
        if self.imports:
            return 3
        forms = (x for p in self.procedures for x in (p.result, *(q.tree for q in p.parameters)))
        is_plain = not any(map(trees.has_fixed, forms))
        return 1 if is_plain and not any(p.variants for p in self.procedures) else 2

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
            "readers": list(self.readers),
            "argument_alignment": self.argument_alignment,
            **({"state_origins": self.state_origins} if self.state_origins else {}),
            **({"imports": [x.to_json() for x in self.imports]} if self.imports else {}),
        }

    @classmethod
    def from_json(cls, data: Any) -> Self:
        procedures = tuple(map(Signature.from_json, items(data, "procedures", dict)))
        distinct([procedure.name for procedure in procedures], "procedures")
        if data.get("is_function") and [procedure.name for procedure in procedures] != ["main"]:
            raise ValueError("a function has one procedure, main")
        imports = items(data, "imports", dict) if "imports" in data else ()
        return cls(
            name=field(data, "name", str),
            is_function=field(data, "is_function", bool),
            procedures=procedures,
            state=_named_from_json(items(data, "state", dict)),
            weights=_named_from_json(items(data, "weights", dict)),
            external_weights=field(data, "external_weights", bool),
            target=Platform.from_json(field(data, "target", dict)),
            producer=_texts(data, "producer"),
            readers=items(data, "readers", str) if "readers" in data else (),
            argument_alignment=optional(data, "argument_alignment", int),
            state_origins=_texts(data, "state_origins") if "state_origins" in data else {},
            imports=tuple(map(callbacks.from_json, imports)),
        )


def _texts(data: Any, name: str) -> dict[str, str]:
    return {key: checked(text, key, str) for key, text in field(data, name, dict).items()}


def _named_to_json(specs: dict[str, ArraySpec]) -> list[dict[str, Any]]:
    return [{"name": name, **spec.to_json()} for name, spec in specs.items()]


def _named_from_json(entries: tuple[Any, ...]) -> dict[str, ArraySpec]:
    specs = {field(entry, "name", str): ArraySpec.from_json(entry) for entry in entries}
    if len(specs) < len(entries) or not all(spec.is_static for spec in specs.values()):
        raise ValueError("a global is listed twice, or has a symbolic size")
    return specs
