func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %factor = stablehlo.tanh %x : tensor<4xf32>
    %scaled = stablehlo.multiply %y, %factor : tensor<4xf32>
    stablehlo.return %next, %scaled : tensor<i32>, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}
// CHECK: stablehlo.tanh
// CHECK: stablehlo.while
// CHECK: stablehlo.multiply
