// DONATED: 0, 1
// A result may take its argument's buffer if only elementwise work reads that.
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %negated = stablehlo.negate %x : tensor<4xf32>
  %reversed = stablehlo.reverse %y, dims = [0] : tensor<4xf32>
  return %negated, %reversed : tensor<4xf32>, tensor<4xf32>
}
// CHECK: shared: [0]
