// A reverse becomes a lookup from the last place down.
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %y = stablehlo.reverse %x, dims = [1] : tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
// CHECK: stablehlo.constant dense<4> : tensor<5x1xi32>
// CHECK: stablehlo.gather
// CHECK-NOT: stablehlo.reverse
