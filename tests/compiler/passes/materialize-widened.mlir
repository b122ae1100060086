func.func @main(%x: tensor<2x4xbf16>) -> tensor<1xf32> {
  %wide = stablehlo.convert %x : (tensor<2x4xbf16>) -> tensor<2x4xf32>
  %flat = stablehlo.reshape %wide : (tensor<2x4xf32>) -> tensor<8xf32>
  %last = stablehlo.slice %flat [7:8] : (tensor<8xf32>) -> tensor<1xf32>
  return %last : tensor<1xf32>
}
// CHECK: %[[HELD:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: stablehlo.slice %[[HELD]]
