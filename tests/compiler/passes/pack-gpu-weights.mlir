// WEIGHTS: int8
ml_program.global private @w(dense<1.0> : tensor<128x64xf32>) : tensor<128x64xf32>
func.func @main(%x: tensor<1x128xf32>) -> tensor<1x64xf32> {
  %w = ml_program.global_load @w : tensor<128x64xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x128xf32>, tensor<128x64xf32>) -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
// CHECK: %[[W:.*]] = stablehlo.custom_call @iree_jax.unpack({{.*}}(tensor<1x2x128x32xi8>, tensor<1x2x2x32xf32>)
// CHECK-NEXT: stablehlo.dot_general %arg0, %[[W]],
