// CHECK: %[[SUM:.*]] = stablehlo.reduce
// CHECK: %[[HELD:.*]] = stablehlo.optimization_barrier %[[SUM]]
// CHECK: stablehlo.transpose %[[HELD]]
func.func @main(%x: tensor<2x3x4xf32>, %zero: tensor<f32>) -> tensor<3x2xf32> {
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [2]
    : (tensor<2x3x4xf32>, tensor<f32>) -> tensor<2x3xf32>
  %moved = stablehlo.transpose %sum, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %moved : tensor<3x2xf32>
}
