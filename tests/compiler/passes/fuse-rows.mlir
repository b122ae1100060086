// A reduction that is broadcast over its row again takes in its producers and its consumers.
func.func @main(%x: tensor<3x16000xf32>) -> (tensor<3x16000xf32>, tensor<3xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %e = stablehlo.exponential %x : tensor<3x16000xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x16000xf32>, tensor<f32>) -> tensor<3xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<3xf32>) -> tensor<3x16000xf32>
  %y = stablehlo.divide %e, %wide : tensor<3x16000xf32>
  %top = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1] : (tensor<3x16000xf32>, tensor<f32>) -> tensor<3xf32>
  return %y, %top : tensor<3x16000xf32>, tensor<3xf32>
}
// CHECK-NOT: stablehlo.exponential
// CHECK: label = "rows_3x16000"
// CHECK-NOT: stablehlo.divide
// CHECK: applies stablehlo.maximum
