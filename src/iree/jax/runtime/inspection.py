"""`inspect`, and the records that it returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from iree.jax.errors import SignatureError
from iree.jax.format import envelope, files, samples, trees
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.callbacks import Callback
from iree.jax.format.files import StrPath
from iree.jax.format.manifest import Signature
from iree.jax.runtime import arguments, weights


@dataclass(frozen=True)
class ArrayInfo:
    """An array, by its path in a pytree. A symbolic size is a text."""

    path: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.path}: {self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class ProcedureInfo:
    """`inputs` and `outputs` are in the order of the module's function. `static` holds reprs."""

    name: str
    inputs: tuple[ArrayInfo, ...]
    outputs: tuple[ArrayInfo, ...]
    constraints: tuple[str, ...]
    static: dict[str, str]
    writes_state: bool = False

    @property
    def sizes(self) -> tuple[dict[str, int], ...]:
        """The listed sizes that it has code for. An empty entry stands for all others."""
        return tuple(variant.sizes for variant in self._signature.variants)

    def arguments(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """The keyword arguments of a call, from a value for each of `inputs`."""
        if len(leaves) != len(self.inputs):
            raise SignatureError(
                f"{self.name}(): got {len(leaves)} arrays, expected {len(self.inputs)}."
            )
        return arguments.as_keywords(self._signature, leaves)

    def leaves(self, result: Any) -> list[Array]:
        """An array for each of `outputs`, from the result of a call."""
        return arguments.flatten(self._signature.result, result, "the result")

    def sample(self, sizes: Mapping[str, int] = {}, seed: int = 0) -> list[Array]:
        """A random array for each of `inputs`. `sizes` fixes symbolic ones."""
        return samples.sample(self._signature, sizes, seed)

    @property
    def _signature(self) -> Signature:
        signature: Signature = vars(self)[_SIGNATURE]
        return signature


# Beside the fields, so that `dataclasses.asdict` leaves it out.
_SIGNATURE = "$signature"


@dataclass(frozen=True)
class CallbackInfo:
    """A function for `load` to bind. `signatures` has each way in which it is called, as text."""

    name: str
    signatures: tuple[str, ...]
    is_required: bool


@dataclass(frozen=True)
class ModuleInfo:
    """What a saved module says about itself. `weights_file` is None if it needs none.

    It needs `cpu_features`, and has faster code for each of `cpu_levels`, the fastest first.
    """

    name: str
    procedures: dict[str, ProcedureInfo]
    state: tuple[ArrayInfo, ...]
    weights: tuple[ArrayInfo, ...]
    weight_bytes: int
    weights_file: str | None
    target: str
    device: str
    architecture: str | None
    cpu_features: tuple[str, ...]
    producer: dict[str, str]
    cpu_levels: tuple[tuple[str, ...], ...] = ()
    has_self_test: bool = False
    callbacks: dict[str, CallbackInfo] = field(default_factory=dict)


def inspect(path: StrPath) -> ModuleInfo:
    """Describes a saved module, for any target, without running any of it."""
    path = files.as_path(path)
    with files.reading(path, pipe=True) as file:
        manifest, weights_id = envelope.unseal(data := envelope.read(file), str(path))
    with envelope.trailer_of(data, str(path)) as trailer:
        levels, has_self_test = tuple(trailer.levels), trailer.has_self_test
    return ModuleInfo(
        name=manifest.name,
        procedures={
            x.name: _procedure(x, manifest.writes_state(x.name)) for x in manifest.procedures
        },
        state=_arrays(manifest.state.items()),
        weights=_arrays(manifest.weights.items()),
        weight_bytes=sum(spec.nbytes for spec in manifest.weights.values()),
        weights_file=str(weights.path_beside(path, weights_id))
        if manifest.external_weights
        else None,
        target=manifest.target.name,
        device=manifest.target.driver,
        architecture=manifest.target.architecture,
        cpu_features=manifest.target.cpu_features,
        producer=manifest.producer,
        cpu_levels=levels,
        has_self_test=has_self_test,
        callbacks=_callbacks([x for x in manifest.imports if isinstance(x, Callback)]),
    )


def _callbacks(found: Sequence[Callback]) -> dict[str, CallbackInfo]:
    by_name = {x.name: [y for y in found if y.name == x.name] for x in found}
    return {
        name: CallbackInfo(name, tuple(map(str, calls)), any(x.is_required for x in calls))
        for name, calls in by_name.items()
    }


def _procedure(signature: Signature, writes_state: bool) -> ProcedureInfo:
    info = ProcedureInfo(
        signature.name,
        _arrays(signature.named_inputs),
        _arrays(trees.paths(signature.result, "result")),
        signature.constraints,
        {p.name: p.static for p in signature.parameters if p.static is not None},
        writes_state,
    )
    vars(info)[_SIGNATURE] = signature
    return info


def _arrays(named: Iterable[tuple[str, ArraySpec]]) -> tuple[ArrayInfo, ...]:
    return tuple(ArrayInfo(path, spec.dtype.name, spec.shape) for path, spec in named)
