func.func @main(%x: tensor<2x3x4xf32>, %start: tensor<f32>) -> (tensor<3x2xf32>, tensor<2x3xf32>) {
  %r:2 = stablehlo.reduce(%x init: %start), (%x init: %start) across dimensions = [2]
    : (tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<f32>, tensor<f32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  reducer(%a: tensor<f32>, %b: tensor<f32>) (%c: tensor<f32>, %d: tensor<f32>) {
    %low = stablehlo.minimum %a, %b : tensor<f32>
    %high = stablehlo.maximum %c, %d : tensor<f32>
    stablehlo.return %low, %high : tensor<f32>, tensor<f32>
  }
  %t = stablehlo.transpose %r#0, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %t, %r#1 : tensor<3x2xf32>, tensor<2x3xf32>
}
// CHECK: %[[HELD:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: stablehlo.transpose %[[HELD]]
