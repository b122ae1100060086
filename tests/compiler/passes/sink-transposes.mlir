// The transpose after a convolution moves past elementwise work, whose broadcasts are transposed.
func.func @main(%x: tensor<1x5x2xf32>, %k: tensor<3x2x4xf32>, %b: tensor<4xf32>) -> tensor<1x4x3xf32> {
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x3x4xf32>
  %t = stablehlo.transpose %y, dims = [0, 2, 1] : (tensor<1x3x4xf32>) -> tensor<1x4x3xf32>
  %c = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<4xf32>) -> tensor<1x4x3xf32>
  %s = stablehlo.add %t, %c : tensor<1x4x3xf32>
  %z = stablehlo.tanh %s : tensor<1x4x3xf32>
  return %z : tensor<1x4x3xf32>
}
// CHECK: stablehlo.broadcast_in_dim {{.*}} dims = [2]
// CHECK: stablehlo.add {{.*}} : tensor<1x3x4xf32>
// CHECK: stablehlo.tanh {{.*}} : tensor<1x3x4xf32>
// CHECK-NEXT: stablehlo.transpose
// CHECK-NEXT: return
