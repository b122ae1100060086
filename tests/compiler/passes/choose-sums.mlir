// Our kernels sum rows well. A negation stands for the form in blocks.
func.func @main(%x: tensor<3x9000xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %plain = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x9000xf32>, tensor<f32>) -> tensor<3xf32>
  %blocked = stablehlo.negate %y : tensor<3xf32>
  %sum = stablehlo.custom_call @iree_jax.long_sum(%plain, %blocked) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %sum : tensor<3xf32>
}
// CHECK: %[[SUM:.*]] = stablehlo.reduce
// CHECK-NEXT: return %[[SUM]]
