// AFTER: lower-to-loops
// The negation is cheap, so each of its readers computes it. The tanh is stored for them.
func.func @main(%x: tensor<100x200xf32>) -> (tensor<100x200xf32>, tensor<100x200xf32>) {
  %e = stablehlo.exponential %x : tensor<100x200xf32>
  %f = stablehlo.tanh %e : tensor<100x200xf32>
  %minus = stablehlo.negate %x : tensor<100x200xf32>
  %y = stablehlo.multiply %minus, %f : tensor<100x200xf32>
  %z = stablehlo.add %minus, %f : tensor<100x200xf32>
  return %y, %z : tensor<100x200xf32>, tensor<100x200xf32>
}
// CHECK: a1: float32[100, 200] = compute  # its readers would do 2 times the work
// CHECK: exponential
// CHECK-NEXT: tanh
// CHECK: a2: float32[100, 200] = compute  # it is needed in memory
// CHECK: negate
// CHECK: a3: float32[100, 200] = compute  # it is needed in memory
// CHECK: negate
// CHECK: give a2, a3
