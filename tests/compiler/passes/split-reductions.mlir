// AFTER: lower-to-loops
func.func @main(%x: tensor<30000xf32>) -> tensor<f32> {
  %start = stablehlo.constant dense<1.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %start) applies stablehlo.add across dimensions = [0] : (tensor<30000xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
// CHECK: a1: float32[4] = compute
// CHECK: < 7500 from float32(0.0)
// CHECK: a2: float32[] = compute
// CHECK: < 4 from float32(1.0)
