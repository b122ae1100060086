// CHECK: error: IREE cannot compile `stablehlo.add`: Apple's GPUs have no float64
func.func @main(%x: tensor<2xf64>) -> tensor<2xf64> {
  %sum = stablehlo.add %x, %x : tensor<2xf64>
  return %sum : tensor<2xf64>
}
