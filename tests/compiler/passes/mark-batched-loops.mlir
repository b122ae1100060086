// Only the first loop keeps exactly the items that its test finds to have ended.
func.func @kept(%x: tensor<8xf32>, %limit: tensor<8xf32>) -> tensor<8xf32> {
  %false = stablehlo.constant dense<false> : tensor<i1>
  %r = stablehlo.while(%y = %x) : tensor<8xf32>
  cond {
    %active = stablehlo.compare LT, %y, %limit : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %any = stablehlo.reduce(%active init: %false) applies stablehlo.or across dimensions = [0] : (tensor<8xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %any : tensor<i1>
  } do {
    %active = stablehlo.compare LT, %y, %limit : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %twice = stablehlo.add %y, %y : tensor<8xf32>
    %next = stablehlo.select %active, %twice, %y : tensor<8xi1>, tensor<8xf32>
    stablehlo.return %next : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}
func.func @changed(%x: tensor<8xf32>, %limit: tensor<8xf32>) -> tensor<8xf32> {
  %false = stablehlo.constant dense<false> : tensor<i1>
  %r = stablehlo.while(%y = %x) : tensor<8xf32>
  cond {
    %active = stablehlo.compare LT, %y, %limit : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %any = stablehlo.reduce(%active init: %false) applies stablehlo.or across dimensions = [0] : (tensor<8xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %any : tensor<i1>
  } do {
    %active = stablehlo.compare LE, %y, %limit : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
    %twice = stablehlo.add %y, %y : tensor<8xf32>
    %next = stablehlo.select %active, %twice, %y : tensor<8xi1>, tensor<8xf32>
    stablehlo.return %next : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}
// CHECK: iree_jax.any_active
// CHECK: func.func @changed
// CHECK-NOT: iree_jax.any_active
