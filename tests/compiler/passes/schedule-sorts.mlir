// A long row is cut into 8 blocks, which three launches merge. A short row keeps its scalar kernel.
func.func @main(%long: tensor<100000xi32>, %short: tensor<9xi32>, %sizes: tensor<1xi32>)
    -> (tensor<100000xi32>, tensor<9xi32>) {
  %a:2 = stablehlo.custom_call @iree_jax.kernel(%long, %sizes)
    {meaning = "{\"kind\": \"sorted values\"}"}
    : (tensor<100000xi32>, tensor<1xi32>) -> (tensor<100000xi32>, tensor<100000xi32>)
  %b:2 = stablehlo.custom_call @iree_jax.kernel(%short, %sizes)
    {meaning = "{\"kind\": \"stable order\"}"}
    : (tensor<9xi32>, tensor<1xi32>) -> (tensor<9xi32>, tensor<9xi32>)
  return %a#0, %b#0 : tensor<100000xi32>, tensor<9xi32>
}
// CHECK: @iree_jax.kernel{{.*}}label = "sort_100000"{{.*}} tensor<2x8x12544xi32>
// CHECK-COUNT-3: @iree_jax.kernel{{.*}}label = "merge_100000"
// CHECK-NOT: meaning
// CHECK: @iree_jax.kernel(%arg1, %arg2) :
