ml_program.global private mutable @g(dense<0.0> : tensor<20000xf32>) : tensor<20000xf32>
func.func @main(%step: tensor<20000xf32>) {
  %old = ml_program.global_load @g : tensor<20000xf32>
  %new = stablehlo.subtract %old, %step : tensor<20000xf32>
  ml_program.global_store @g = %new : tensor<20000xf32>
  return
}
// CHECK: %[[NEW:.*]] = stablehlo.custom_call @iree_jax.kernel(%g, %arg0, {{.*}}updates = 1
// CHECK-NEXT: global_store @g = %[[NEW]]
