// Without a target there is no host, so a print goes.
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  stablehlo.custom_call @iree_jax.import(%x) {has_side_effect = true, name = "call0"} : (tensor<f32>) -> ()
  return %x : tensor<f32>
}
// CHECK-NOT: iree_jax.import
// CHECK: return %arg0
