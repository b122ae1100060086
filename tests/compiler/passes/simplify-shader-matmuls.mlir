func.func @main(%x: tensor<3x2xf32>) -> tensor<3x3xf32> {
  %y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}
// CHECK-COUNT-2: stablehlo.optimization_barrier
// CHECK-NEXT: stablehlo.dot_general
