// IREE's barrier holds one array, so a bit links the barriers of a fence.
func.func @main(%x: tensor<4xf32>, %y: tensor<2xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  %r:2 = stablehlo.optimization_barrier {iree_jax.fence = array<i64: 0>} %x, %y : tensor<4xf32>, tensor<2xf32>
  return %r#0, %r#1 : tensor<4xf32>, tensor<2xf32>
}
// CHECK: %[[FIRST:.*]]:2 = util.optimization_barrier %arg0, %true
// CHECK-NEXT: util.optimization_barrier %arg1, %[[FIRST]]#1
