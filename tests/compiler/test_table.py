"""The table of operations keeps up with the installed JAX."""

import pytest
from iree.compiler import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.compiler.ir import table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.loops import support

# Our rules replace the primitives that would lower to these.
REPLACED = "cholesky dynamic_conv fft reduce_precision triangular_solve"
# `lowering/tokens.py` takes these out.
TOKENS = "after_all create_token"
NOT_FROM_JAX = """
    async_done async_start batch_norm_grad batch_norm_inference batch_norm_training broadcast
    cross-replica-sum dot einsum get_tuple_element infeed map outfeed recv send set_dimension_size
    torch_index_select tuple unary_einsum uniform_dequantize uniform_quantize"""


def test_the_table_has_every_operation_that_lowering_can_emit():
    known = {getattr(item, "OPERATION_NAME", None) for item in vars(stablehlo).values()} - {None}
    absent = {f"stablehlo.{name}" for name in f"{REPLACED} {TOKENS} {NOT_FROM_JAX}".split()}
    assert known - absent - set(table.TRAITS) == set()


@pytest.mark.parametrize("name", table.named(Trait.ELEMENTWISE))
def test_our_kernels_compute_every_elementwise_operation(name):
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.parse("%x = stablehlo.constant dense<1.0> : tensor<f32>")
        with ir.InsertionPoint(module.body):
            x = module.body.operations[0].result
            direction = ir.Attribute.parse("#stablehlo<comparison_direction LT>")
            op = ir.Operation.create(name, [x.type], [x], {"comparison_direction": direction})
        assert support.function_name(op)
