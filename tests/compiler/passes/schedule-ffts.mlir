// A task takes 1,024 columns, so the 4,000 of each matrix are shared among four workgroups.
func.func @main(%re: tensor<3x64x4000xf32>, %im: tensor<3x64x4000xf32>) -> tensor<3x64x4000xf32> {
  %y:2 = stablehlo.custom_call @iree_jax.fft(%re, %im)
    : (tensor<3x64x4000xf32>, tensor<3x64x4000xf32>) -> (tensor<3x64x4000xf32>, tensor<3x64x4000xf32>)
  return %y#0 : tensor<3x64x4000xf32>
}
// CHECK: stablehlo.constant {{.*}} tensor<64xf32>
// CHECK: arith.constant 12 : index
// CHECK: @iree_jax.kernel{{.*}}label = "fft_64"
