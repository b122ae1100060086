func.func @main(%mask: tensor<4xi1>, %x: tensor<4xf32>) -> tensor<f32> {
  %ones = stablehlo.convert %mask : (tensor<4xi1>) -> tensor<4xf32>
  %y = stablehlo.dot_general %ones, %x, contracting_dims = [0] x [0] : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
// CHECK: stablehlo.convert
// CHECK-NEXT: %[[HELD:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: stablehlo.dot_general %[[HELD]], %arg1
