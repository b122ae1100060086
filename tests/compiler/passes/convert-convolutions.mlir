// AFTER: simplify
func.func @main(%x: tensor<1x5x2xf32>, %k: tensor<3x2x4xf32>) -> tensor<1x3x4xf32> {
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x3x4xf32>
  return %y : tensor<1x3x4xf32>
}
// CHECK-NOT: stablehlo.convolution
// CHECK: "iree_jax.windows"{{.*}} -> tensor<1x3x1x2x3xf32>
// CHECK: stablehlo.dot_general
