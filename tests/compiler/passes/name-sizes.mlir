// Types get their sizes, and the arithmetic on sizes goes.
func.func @main(%x: tensor<?x4xf32>) -> tensor<?xf32> attributes {iree_jax.sizes = "[[0, 0, \22n\22]]"} {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x4xf32>) -> tensor<i32>
  %eight = stablehlo.constant dense<8> : tensor<i32>
  %count = stablehlo.multiply %n, %eight {iree_jax.exact} : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %twice = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  %y = stablehlo.dynamic_reshape %twice, %shape : (tensor<?x4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
// CHECK-NOT: stablehlo.multiply
// CHECK: stablehlo.reshape {{.*}} (tensor<?x4xf32, "2*n, 4">) -> tensor<?xf32, "8*n">
