func.func @main(%x: tensor<4xf32>, %zero: tensor<f32>) -> tensor<9xf32> {
  %dilated = stablehlo.pad %x, %zero, low = [0], high = [0], interior = [1] : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>
  %y = stablehlo.pad %dilated, %zero, low = [1], high = [1], interior = [0] : (tensor<7xf32>, tensor<f32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}
// CHECK: stablehlo.pad %arg0
// CHECK-NEXT: %[[HELD:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: stablehlo.pad %[[HELD]],
