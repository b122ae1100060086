// A kernel that lowering has traced arrives serialized, and goes into the unit's table.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %sizes = stablehlo.constant dense<1> : tensor<1xi32>
  %y = stablehlo.custom_call @iree_jax.kernel(%x, %sizes) {updates = 1, serialized = "[\22nothing\22,[],[[0,\22float32\22,4,\22binding\22,0]],[],[]]"} : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
// CHECK: @iree_jax.kernel({{.*}}) {kernel = 0 : i64, label = "nothing", updates = 1 : i64}
