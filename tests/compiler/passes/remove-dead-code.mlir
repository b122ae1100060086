// The first array only feeds itself, through a branch. The second feeds a callback.
func.func @main(%x: tensor<4xf32>, %y: tensor<8xf32>, %n: tensor<i32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %first = stablehlo.negate %x : tensor<4xf32>
  %r:3 = stablehlo.while(%i = %zero, %a = %first, %b = %y) : tensor<i32>, tensor<4xf32>, tensor<8xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %both:2 = "stablehlo.case"(%i) ({
      %c = stablehlo.negate %a : tensor<4xf32>
      %d = stablehlo.abs %b : tensor<8xf32>
      stablehlo.return %c, %d : tensor<4xf32>, tensor<8xf32>
    }, {
      %unread = stablehlo.custom_call @iree_jax.import(%b) : (tensor<8xf32>) -> tensor<f32>
      stablehlo.return %a, %b : tensor<4xf32>, tensor<8xf32>
    }) : (tensor<i32>) -> (tensor<4xf32>, tensor<8xf32>)
    stablehlo.return %next, %both#0, %both#1 : tensor<i32>, tensor<4xf32>, tensor<8xf32>
  }
  %unused = func.call @subroutine(%r#1) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
func.func private @subroutine(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
// CHECK: func.func @main(%arg0: tensor<4xf32>
// CHECK-NOT: 4xf32
// CHECK: stablehlo.while({{.*}}) : tensor<i32>, tensor<8xf32>
// CHECK-NOT: 4xf32
// CHECK: stablehlo.abs
// CHECK: @iree_jax.import
// CHECK-NOT: 4xf32
// CHECK: globals:
