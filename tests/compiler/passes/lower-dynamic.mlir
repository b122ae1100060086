func.func @main(%x: tensor<?x4xf32>, %y: tensor<4xf32>) -> tensor<?xf32> {
  %z = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (tensor<?x4xf32>, tensor<4xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}
// CHECK: tensor.dim %arg0
// CHECK: linalg.generic {{.*}}["parallel", "reduction"]
