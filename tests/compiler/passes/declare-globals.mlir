// AFTER: guard-updates
// A global that is updated in place starts as a copy of its first value, which is read-only.
ml_program.global private mutable @g(dense<1.0> : tensor<4xf32>) : tensor<4xf32>
func.func @of_a_global(%new: tensor<1xf32>, %i: tensor<i32>) -> tensor<1xf32> {
  %g = ml_program.global_load @g : tensor<4xf32>
  %old = stablehlo.slice %g [0:1] : (tensor<4xf32>) -> tensor<1xf32>
  %y = stablehlo.dynamic_update_slice %g, %new, %i : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
  ml_program.global_store @g = %y : tensor<4xf32>
  return %old : tensor<1xf32>
}
// CHECK: ml_program.global private mutable @g(dense<0.0
// CHECK-NEXT: ml_program.global private @g$first(#stream.parameter.named
// CHECK-NEXT: util.initializer
// CHECK: ml_program.global_store @g
// CHECK-NEXT: util.return
