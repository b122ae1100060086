// The 1,500 tasks of 8 columns are shared among 125 workgroups, each with its own scratch memory.
func.func @main(%re: tensor<3x64x4000xf32>, %im: tensor<3x64x4000xf32>) -> tensor<3x64x4000xf32> {
  %y:2 = stablehlo.custom_call @iree_jax.fft(%re, %im) {transform = "{\"length\": 64}"}
    : (tensor<3x64x4000xf32>, tensor<3x64x4000xf32>) -> (tensor<3x64x4000xf32>, tensor<3x64x4000xf32>)
  return %y#0 : tensor<3x64x4000xf32>
}
// CHECK: stablehlo.constant {{.*}} tensor<64xf32>
// CHECK: arith.constant 125 : index
// CHECK: @iree_jax.kernel{{.*}}label = "fft_64"{{.*}} tensor<125x1x130x8xf32>)
