"""The C functions that stand for a program's procedures."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from iree.jax.cgen import integers, names
from iree.jax.cgen.integers import Operand
from iree.jax.format import sizes, trees
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.manifest import Signature, Variant
from iree.jax.format.sizes import Sum

# What templates/model.h declares.
_DECLARED = (
    *("create", "create_from_file", "create_from_memory", "destroy", "last_error"),
    *("set_parallel_for", "t", "error_t", "task_t", "parallel_for_t"),
    *(f"ERROR_{x}" for x in ("ARGUMENT", "MEMORY", "WEIGHTS", "CPU", "STATE", "INTERNAL", "CHECK")),
    "ERROR_CALLBACK",
)
_ELEMENTS = {
    "bool": "bool",
    **dict.fromkeys(("float32", "complex64"), "float"),
    **dict.fromkeys(("float64", "complex128"), "double"),
}
# JAX computes with sizes in 32 bits.
_LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Parameter:
    """`label` is what Python calls it."""

    name: str
    label: str
    type: str

    @property
    def value(self) -> str:
        """In a definition, where the underscore keeps it from hiding a helper."""
        return f"{self.name}_"


@dataclass(frozen=True)
class ArrayParameter(Parameter):
    spec: ArraySpec


@dataclass(frozen=True)
class Function:
    """`shapes` are the results of `shapes_name`, which tells those of the dynamic results.

    Each of `variants` has a schedule of its own, for the values of sizes that it has `listed`.
    """

    signature: Signature
    name: str
    schedule_name: str
    shapes_name: str
    sizes: list[Parameter]
    inputs: list[ArrayParameter]
    outputs: list[ArrayParameter]
    shapes: list[ArrayParameter]
    variants: Sequence["Function"] = ()
    listed: dict[Parameter, int] = field(default_factory=dict)

    @property
    def scheduled(self) -> Sequence["Function"]:
        return self.variants or [self]

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.sizes, *self.inputs, *self.outputs]

    def shape(self, array: ArrayParameter) -> list[Operand]:
        return [
            size if isinstance(size, int) else self._evaluate(sizes.parse(size))
            for size in array.spec.shape
        ]

    def byte_count(self, array: ArrayParameter) -> Operand:
        count: Operand = array.spec.dtype.itemsize
        for size in sorted(self.shape(array), key=lambda size: not isinstance(size, int)):
            count = integers.checked("mul", count, size)
        return count

    def size_checks(self) -> Iterator[str]:
        for size in self.sizes:
            holds = f"{size.value} >= 1 && {size.value} <= {_LARGEST_SIZE}"
            yield self.require(holds, f"{size.name} must be from 1 to {_LARGEST_SIZE}")
        derived = (text for _, _, text in self.signature.symbolic_sizes if not text.isidentifier())
        for text in (*self.signature.constraints, *dict.fromkeys(f"{x} >= 0" for x in derived)):
            left, comparison, right = sizes.parse_constraint(text)
            sides = self._evaluate(left), self._evaluate(right)
            yield self.require(integers.checked(comparison, *sides), f"the sizes must have {text}")

    def pointer_checks(self) -> Iterator[str]:
        for array in (*self.inputs, *self.outputs):
            size = self.byte_count(array)
            if size != 0:
                if_empty = f" || {size} == 0" * isinstance(size, str)
                yield self.require(f"{array.value} != NULL{if_empty}", f"{array.name} is NULL")

    def require(self, holds: Operand, demand: str) -> str:
        return f"require(m, {holds}, {names.string(f'{self.name}(): {demand}.')})"

    def _evaluate(self, size: Sum) -> Operand:
        values = {parameter.label: parameter.value for parameter in self.sizes}
        found: Operand = sizes.evaluate(size, values, integers.checked)
        return found


def library_scope(library: str, has_self_test: bool, has_prints: bool) -> names.Scope:
    """Hands out the names that the library's templates leave free."""
    declared = _DECLARED + ("self_test", "ERROR_SELF_TEST") * has_self_test
    declared += ("print_t", "set_print") * has_prints
    return names.Scope(f"{library}_", (f"{library}_{name}" for name in declared))


def functions(signatures: Sequence[Signature], library: names.Scope) -> list[Function]:
    # The procedures choose first.
    chosen = [library.claim(signature.name) for signature in signatures]
    return [_function(*pair, library) for pair in zip(signatures, chosen, strict=True)]


def _function(signature: Signature, name: str, library: names.Scope) -> Function:
    scope = names.Scope()
    variables = sizes.variables(*(sizes.parse(text) for _, _, text in signature.symbolic_sizes))
    size_parameters = [Parameter(scope.claim(v), v, "int64_t ") for v in sorted(variables)]
    inputs = [array(scope, *named, is_const=True) for named in signature.named_inputs]
    outputs = [array(scope, *named) for named in trees.paths(signature.result, "out")]
    shapes = [
        ArrayParameter(scope.claim(f"{x.name}_shape"), x.name, "int64_t *", x.spec)
        for x in outputs
        if not x.spec.is_static
    ]
    helpers = (library.claim(f"{signature.name}_{job}") for job in ("schedule", "shapes"))
    function = Function(
        signature, name, next(helpers), next(helpers), size_parameters, inputs, outputs, shapes
    )
    return replace(function, variants=[_variant(function, x, library) for x in signature.variants])


def _variant(function: Function, variant: Variant, library: names.Scope) -> Function:
    def retyped(
        arrays: Sequence[ArrayParameter], specs: Iterable[ArraySpec]
    ) -> list[ArrayParameter]:
        return [replace(array, spec=spec) for array, spec in zip(arrays, specs, strict=True)]

    signature = variant.signature
    is_dynamic = (not array.spec.is_static for array in function.outputs)
    return replace(
        function,
        signature=signature,
        schedule_name=library.claim(f"{signature.name}_variant"),
        sizes=[size for size in function.sizes if size.label not in variant.sizes],
        inputs=retyped(function.inputs, signature.inputs),
        outputs=retyped(function.outputs, signature.outputs),
        shapes=retyped(function.shapes, itertools.compress(signature.outputs, is_dynamic)),
        listed={x: variant.sizes[x.label] for x in function.sizes if x.label in variant.sizes},
    )


def array(scope: names.Scope, path: str, spec: ArraySpec, is_const: bool = False) -> ArrayParameter:
    return ArrayParameter(scope.claim(path), path, f"{'const ' * is_const}{_element(spec)} *", spec)


def _element(spec: ArraySpec) -> str:
    """Floats that C lacks are passed as their bits."""
    sign = "" if spec.dtype.kind == "i" else "u"
    return _ELEMENTS.get(spec.dtype.name, f"{sign}int{8 * spec.dtype.itemsize}_t")
