// A loop with short iterations over a large array becomes one kernel, which updates that array.
func.func @short(%x: tensor<40000xf32>, %n: tensor<i32>) -> tensor<40000xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<40000xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %square = stablehlo.multiply %y, %y : tensor<40000xf32>
    stablehlo.return %next, %square : tensor<i32>, tensor<40000xf32>
  }
  return %r#1 : tensor<40000xf32>
}
func.func @long(%x: tensor<4000000xf32>, %n: tensor<i32>) -> tensor<4000000xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4000000xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %square = stablehlo.multiply %y, %y : tensor<4000000xf32>
    stablehlo.return %next, %square : tensor<i32>, tensor<4000000xf32>
  }
  return %r#1 : tensor<4000000xf32>
}
// CHECK: func.func @short
// CHECK-NOT: stablehlo.while
// CHECK: label = "loop", stands_alone, updates = 2
// CHECK: func.func @long
// CHECK: stablehlo.while
// CHECK: remark: while runs on the host, not inside one kernel: an iteration takes about 400 µs
