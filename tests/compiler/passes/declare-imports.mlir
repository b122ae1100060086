func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.custom_call @iree_jax.import(%x) {name = "callback0"} : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
// CHECK: func.func private @host.callback0(tensor<f32>) -> tensor<f32>
// CHECK: call @host.callback0(%arg0)
