// AFTER: lower-to-loops, group-launches, write-kernels, plan
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.negate %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
// CHECK: driver: local-sync
