// A long sum becomes a batch of parts, and a matmul of the terms that are left over.
func.func @main(%x: tensor<4099x8xf32>) -> tensor<8x8xf32> {
  %y = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (tensor<4099x8xf32>, tensor<4099x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}
// CHECK: stablehlo.dot_general {{.*}} -> tensor<4x8x8xf32>
// CHECK: stablehlo.reduce
// CHECK: stablehlo.dot_general {{.*}} (tensor<3x8xf32>, tensor<3x8xf32>)
// CHECK: stablehlo.add
