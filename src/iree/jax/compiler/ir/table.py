"""What each of StableHLO's operations is. Passes ask here instead of keeping lists of their own."""

import enum
import functools


class Trait(enum.Flag):
    # Each element of the result comes from the elements at the same place.
    ELEMENTWISE = enum.auto()
    # Its result is defined to the last bit, so IREE folds it on constants.
    EXACT = enum.auto()
    # It does the same to the real and to the imaginary parts.
    LINEAR = enum.auto()
    # Each element of the result is an element of the first operand, or follows from its index.
    VIEW = enum.auto()
    # A view that costs neither time nor memory.
    FREE = enum.auto()
    REDUCTION = enum.auto()
    # A matmul or a convolution.
    CONTRACTION = enum.auto()
    CONTROL_FLOW = enum.auto()
    # IREE fuses nothing across it.
    OPAQUE = enum.auto()
    # It exchanges data between devices.
    COLLECTIVE = enum.auto()
    # No pass knows more of it than its types.
    OTHER = enum.auto()


_ARITHMETIC = Trait.ELEMENTWISE | Trait.EXACT
_MOVE = Trait.VIEW | Trait.LINEAR
_GROUPS = {
    _ARITHMETIC | Trait.LINEAR: "add convert negate select subtract",
    _ARITHMETIC: """
        abs and bitcast_convert clamp compare divide maximum minimum multiply not or sqrt xor""",
    Trait.ELEMENTWISE: """
        atan2 cbrt ceil cosine count_leading_zeros exp2 exponential exponential_minus_one floor fma
        is_finite log log2 log_plus_one logistic popcnt power remainder round_nearest_afz
        round_nearest_even rsqrt shift_left shift_right_arithmetic shift_right_logical sign sine tan
        tanh""",
    Trait.VIEW | Trait.FREE: "constant iota",
    _MOVE | Trait.FREE | Trait.EXACT: "broadcast_in_dim",
    _MOVE | Trait.EXACT: "reshape transpose",
    _MOVE: "dynamic_gather dynamic_slice gather real_dynamic_slice reverse slice",
    Trait.LINEAR: "concatenate dynamic_broadcast_in_dim dynamic_pad dynamic_reshape pad",
    Trait.LINEAR | Trait.OPAQUE: "dynamic_update_slice",
    Trait.REDUCTION: "reduce reduce_window",
    Trait.CONTRACTION: "convolution dot_general",
    Trait.CONTROL_FLOW | Trait.OPAQUE: "case if while",
    Trait.OPAQUE: "custom_call optimization_barrier",
    Trait.COLLECTIVE: """
        all_gather all_reduce all_to_all collective_broadcast collective_permute collective_reduce
        reduce_scatter""",
    Trait.OTHER: """
        complex composite dynamic_iota get_dimension_size imag partition_id real replica_id return
        rng rng_bit_generator scatter select_and_scatter sort""",
}
TRAITS = {
    f"stablehlo.{name}": traits for traits, names in _GROUPS.items() for name in names.split()
} | {
    # CHLO's that our kernels have formulas for. Lowering expands the others.
    **{f"chlo.{name}": Trait.ELEMENTWISE for name in ("cosh", "erfc", "next_after", "sinh")},
    # The two results of a complex division, and those of a hash. One kernel computes both at once.
    **{f"iree_jax.{name}_quotient": Trait.ELEMENTWISE for name in ("real", "imaginary")},
    **{f"iree_jax.threefry_{name}": Trait.ELEMENTWISE for name in ("first", "second")},
    # Our own, which `ops` describes.
    "iree_jax.sizes": Trait.VIEW | Trait.FREE,
    "iree_jax.windows": _MOVE,
    "iree_jax.dynamic_windows": Trait.LINEAR,
}


@functools.cache
def named(traits: Trait) -> tuple[str, ...]:
    """The operations that have any of these traits."""
    return tuple(name for name, own in TRAITS.items() if own & traits)
