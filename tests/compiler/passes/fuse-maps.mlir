// The sum is cheap, so both kernels compute it. The tanh is stored for them.
func.func @main(%x: tensor<100x200xf32>) -> (tensor<100x200xf32>, tensor<200x100xf32>) {
  %e = stablehlo.exponential %x : tensor<100x200xf32>
  %f = stablehlo.tanh %e : tensor<100x200xf32>
  %sum = stablehlo.add %f, %x : tensor<100x200xf32>
  %y = stablehlo.multiply %sum, %f : tensor<100x200xf32>
  %z = stablehlo.transpose %sum, dims = [1, 0] : (tensor<100x200xf32>) -> tensor<200x100xf32>
  return %y, %z : tensor<100x200xf32>, tensor<200x100xf32>
}
// CHECK: %[[F:.*]] = stablehlo.custom_call @iree_jax.kernel(%arg0, {{.*}} label = "map_100x200"
// CHECK: kernel(%[[F]], %arg0, {{.*}} label = "map_100x200"
// CHECK: kernel(%[[F]], %arg0, {{.*}} label = "map_200x100"
// CHECK-NEXT: return
