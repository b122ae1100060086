// Small operations share a kernel with the loop between them. The large one stays outside.
func.func @main(%x: tensor<4xf32>, %n: tensor<i32>, %large: tensor<99999xf32>) -> (tensor<4xf32>, tensor<99999xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %start = stablehlo.tanh %x : tensor<4xf32>
  %other = stablehlo.negate %large : tensor<99999xf32>
  %r:2 = stablehlo.while(%i = %zero, %y = %start) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %square = stablehlo.multiply %y, %y : tensor<4xf32>
    stablehlo.return %next, %square : tensor<i32>, tensor<4xf32>
  }
  %end = stablehlo.sqrt %r#1 : tensor<4xf32>
  return %end, %other : tensor<4xf32>, tensor<99999xf32>
}
// CHECK-NOT: stablehlo.tanh
// CHECK: %[[OTHER:.*]] = stablehlo.negate
// CHECK-NOT: stablehlo.while
// CHECK: %[[END:.*]] = stablehlo.custom_call @iree_jax.kernel(%arg0, %arg1, {{.*}} label = "loop"
// CHECK-NEXT: return %[[END]], %[[OTHER]]
