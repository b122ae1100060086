// What a loop only hands on is taken out of it, and a conversion that changes nothing goes.
func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> (tensor<i32>, tensor<4xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %kept = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %kept : tensor<i32>, tensor<4xf32>
  }
  %same = stablehlo.convert %r#1 : tensor<4xf32>
  return %r#0, %same : tensor<i32>, tensor<4xf32>
}
// A constant is converted at once.
func.func @constant() -> tensor<f32> {
  %whole = stablehlo.constant dense<-3> : tensor<i32>
  %float = stablehlo.convert %whole : (tensor<i32>) -> tensor<f32>
  return %float : tensor<f32>
}
// CHECK: %[[COUNT:.*]] = stablehlo.while({{[^,]*}}) : tensor<i32>
// CHECK: return %[[COUNT]], %arg0
// CHECK: stablehlo.constant dense<-3.0
