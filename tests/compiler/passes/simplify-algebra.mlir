// Operations that change nothing go, and a quotient by a constant becomes a product.
func.func @arithmetic(%x: tensor<4xf32>, %p: tensor<4xi1>) -> (tensor<4xf32>, tensor<4xi1>, tensor<4xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
  %scalar = stablehlo.constant dense<1.0> : tensor<f32>
  %one = stablehlo.broadcast_in_dim %scalar, dims = [] : (tensor<f32>) -> tensor<4xf32>
  %four = stablehlo.constant dense<4.0> : tensor<4xf32>
  %false = stablehlo.constant dense<false> : tensor<4xi1>
  %sum = stablehlo.add %zero, %x : tensor<4xf32>
  %product = stablehlo.multiply %sum, %one : tensor<4xf32>
  %either = stablehlo.select %p, %product, %x : tensor<4xi1>, tensor<4xf32>
  %less = stablehlo.compare LT, %one, %four : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %chosen = stablehlo.select %less, %either, %zero : tensor<4xi1>, tensor<4xf32>
  %quarter = stablehlo.divide %chosen, %four : tensor<4xf32>
  %not = stablehlo.not %p : tensor<4xi1>
  %again = stablehlo.not %not : tensor<4xi1>
  %truth = stablehlo.compare NE, %again, %false : (tensor<4xi1>, tensor<4xi1>) -> tensor<4xi1>
  %maybe_nan = stablehlo.multiply %x, %zero : tensor<4xf32>
  return %quarter, %truth, %maybe_nan : tensor<4xf32>, tensor<4xi1>, tensor<4xf32>
}
// CHECK: stablehlo.constant dense<2.5
// CHECK: %[[QUARTER:.*]] = stablehlo.multiply %arg0
// CHECK: %[[NAN:.*]] = stablehlo.multiply %arg0
// CHECK: return %[[QUARTER]], %arg1, %[[NAN]]

func.func @views(%x: tensor<2x3xf32>, %y: tensor<4x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %back = stablehlo.transpose %t, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %both = stablehlo.concatenate %x, %y, dim = 0 : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<6x3xf32>
  %part = stablehlo.slice %both [3:5, 0:3] : (tensor<6x3xf32>) -> tensor<2x3xf32>
  return %back, %part : tensor<2x3xf32>, tensor<2x3xf32>
}
// CHECK: @views
// CHECK: %[[PART:.*]] = stablehlo.slice %arg1 [1:3, 0:3]
// CHECK: return %arg0, %[[PART]]

// One iteration is no loop, and its counter then decides the branch.
func.func @once(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = "stablehlo.case"(%i) ({
      %size = stablehlo.abs %y : tensor<4xf32>
      stablehlo.return %size : tensor<4xf32>
    }, {
      stablehlo.return %y : tensor<4xf32>
    }) : (tensor<i32>) -> tensor<4xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}
// CHECK: @once
// CHECK-NOT: stablehlo.while
// CHECK: %[[SIZE:.*]] = stablehlo.abs %arg0
// CHECK-NEXT: return %[[SIZE]]

// A carry that turns out not to change leaves its loop, whose iterations are noted.
func.func @unchanged(%x: tensor<4xf32>, %p: tensor<i1>) -> (tensor<4xf32>, tensor<i32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %nine = stablehlo.constant dense<9> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %nine : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %same = stablehlo.select %p, %y, %y : tensor<i1>, tensor<4xf32>
    stablehlo.return %next, %same : tensor<i32>, tensor<4xf32>
  }
  return %r#1, %r#0 : tensor<4xf32>, tensor<i32>
}
// CHECK: @unchanged
// CHECK: iree_jax.iterations = "9"
// CHECK: return %arg0
