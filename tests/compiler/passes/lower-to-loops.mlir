// Each operation that computes gets a statement. The transpose and the slice only change an index.
func.func @main(%x: tensor<6x8xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<6x8xf32>) -> tensor<8x6xf32>
  %odd = stablehlo.slice %t [1:8:2, 0:6] : (tensor<8x6xf32>) -> tensor<4x6xf32>
  %e = stablehlo.exponential %odd : tensor<4x6xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x6xf32>, tensor<f32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}
// CHECK: a1: float32[4, 6] = compute
// CHECK-NEXT: for i0 < 4, i1 < 6
// CHECK-NEXT: x0 = a0[i1, (2)*i0 + 1]
// CHECK-NEXT: x1 = exponential(x0)
// CHECK: a2: float32[4] = compute
// CHECK: reduce x0 for r1 < 6 from float32(0.0) by
// CHECK: give a2
