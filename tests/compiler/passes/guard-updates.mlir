// An argument is copied before an update. A global is not, but its earlier reads are fenced.
func.func @of_an_argument(%x: tensor<4xf32>, %new: tensor<1xf32>, %i: tensor<i32>) -> tensor<4xf32> {
  %y = stablehlo.dynamic_update_slice %x, %new, %i : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
ml_program.global private mutable @g(dense<1.0> : tensor<4xf32>) : tensor<4xf32>
func.func @of_a_global(%new: tensor<1xf32>, %i: tensor<i32>) -> tensor<1xf32> {
  %g = ml_program.global_load @g : tensor<4xf32>
  %old = stablehlo.slice %g [0:1] : (tensor<4xf32>) -> tensor<1xf32>
  %y = stablehlo.dynamic_update_slice %g, %new, %i : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
  ml_program.global_store @g = %y : tensor<4xf32>
  return %old : tensor<1xf32>
}
// CHECK: %[[COPY:.*]] = stablehlo.select {{[^,]*}}, %arg0,
// CHECK-NEXT: stablehlo.dynamic_update_slice %[[COPY]]
// CHECK: func.func @of_a_global
// CHECK: %[[FENCE:.*]]:2 = stablehlo.optimization_barrier {iree_jax.fence = {{.*}}, %g :
// CHECK-NEXT: stablehlo.dynamic_update_slice %[[FENCE]]#1
