// AFTER: lower-to-loops, choose-storage
// Two results of one array share a loop, which overwrites the state that it replaces.
ml_program.global private mutable @g(dense<0.0> : tensor<20000xf32>) : tensor<20000xf32>
func.func @main(%step: tensor<20000xf32>) -> tensor<20000xf32> {
  %old = ml_program.global_load @g : tensor<20000xf32>
  %new = stablehlo.subtract %old, %step : tensor<20000xf32>
  %y = stablehlo.multiply %old, %step : tensor<20000xf32>
  ml_program.global_store @g = %new : tensor<20000xf32>
  return %y : tensor<20000xf32>
}
// CHECK: a2: float32[20000], a3: float32[20000] = compute on a0
// CHECK-NEXT: for i0 < 20000
// CHECK-NEXT: x0 = a2[i0]
// CHECK-NOT: compute
// CHECK: global_store(a2)
