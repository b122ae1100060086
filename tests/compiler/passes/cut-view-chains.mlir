// The 24th view in a row is stored.
func.func @main(%x0: tensor<4xf32>) -> tensor<4xf32> {
  %x1 = stablehlo.reverse %x0, dims = [0] : tensor<4xf32>
  %x2 = stablehlo.reverse %x1, dims = [0] : tensor<4xf32>
  %x3 = stablehlo.reverse %x2, dims = [0] : tensor<4xf32>
  %x4 = stablehlo.reverse %x3, dims = [0] : tensor<4xf32>
  %x5 = stablehlo.reverse %x4, dims = [0] : tensor<4xf32>
  %x6 = stablehlo.reverse %x5, dims = [0] : tensor<4xf32>
  %x7 = stablehlo.reverse %x6, dims = [0] : tensor<4xf32>
  %x8 = stablehlo.reverse %x7, dims = [0] : tensor<4xf32>
  %x9 = stablehlo.reverse %x8, dims = [0] : tensor<4xf32>
  %x10 = stablehlo.reverse %x9, dims = [0] : tensor<4xf32>
  %x11 = stablehlo.reverse %x10, dims = [0] : tensor<4xf32>
  %x12 = stablehlo.reverse %x11, dims = [0] : tensor<4xf32>
  %x13 = stablehlo.reverse %x12, dims = [0] : tensor<4xf32>
  %x14 = stablehlo.reverse %x13, dims = [0] : tensor<4xf32>
  %x15 = stablehlo.reverse %x14, dims = [0] : tensor<4xf32>
  %x16 = stablehlo.reverse %x15, dims = [0] : tensor<4xf32>
  %x17 = stablehlo.reverse %x16, dims = [0] : tensor<4xf32>
  %x18 = stablehlo.reverse %x17, dims = [0] : tensor<4xf32>
  %x19 = stablehlo.reverse %x18, dims = [0] : tensor<4xf32>
  %x20 = stablehlo.reverse %x19, dims = [0] : tensor<4xf32>
  %x21 = stablehlo.reverse %x20, dims = [0] : tensor<4xf32>
  %x22 = stablehlo.reverse %x21, dims = [0] : tensor<4xf32>
  %x23 = stablehlo.reverse %x22, dims = [0] : tensor<4xf32>
  %x24 = stablehlo.reverse %x23, dims = [0] : tensor<4xf32>
  %x25 = stablehlo.reverse %x24, dims = [0] : tensor<4xf32>
  return %x25 : tensor<4xf32>
}
// CHECK: %[[STORED:.*]] = stablehlo.optimization_barrier %23
// CHECK-NEXT: stablehlo.reverse %[[STORED]]
