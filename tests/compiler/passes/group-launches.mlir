// AFTER: lower-to-loops, narrow-updates, choose-storage, merge-nests
// Small operations share a kernel with the loop between them. The large one has its own.
func.func @run(%x: tensor<4xf32>, %n: tensor<i32>, %large: tensor<999999xf32>) -> (tensor<4xf32>, tensor<999999xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %start = stablehlo.tanh %x : tensor<4xf32>
  %other = stablehlo.negate %large : tensor<999999xf32>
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
  return %end, %other : tensor<4xf32>, tensor<999999xf32>
}
// CHECK: float32[4] = kernel
// CHECK: tanh
// CHECK: = loop
// CHECK: sqrt
// CHECK: float32[999999] = kernel
// CHECK: negate

// A reduction that is spread over its row again runs a few rows at a time.
func.func @rows(%x: tensor<64x1000xf32>) -> tensor<64x1000xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %e = stablehlo.exponential %x : tensor<64x1000xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<64x1000xf32>, tensor<f32>) -> tensor<64xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<64xf32>) -> tensor<64x1000xf32>
  %y = stablehlo.divide %e, %wide : tensor<64x1000xf32>
  return %y : tensor<64x1000xf32>
}
// CHECK: float32[64, 1000] = kernel for each of 64 items
// CHECK-NOT: kernel
// CHECK: divide

// Each element needs a distant one, so the steps of this loop are launched one by one.
func.func @long(%x: tensor<4000000xf32>, %n: tensor<i32>) -> tensor<4000000xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4000000xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %flipped = stablehlo.reverse %y, dims = [0] : tensor<4000000xf32>
    %square = stablehlo.multiply %y, %flipped : tensor<4000000xf32>
    stablehlo.return %next, %square : tensor<i32>, tensor<4000000xf32>
  }
  return %r#1 : tensor<4000000xf32>
}
// CHECK: = loop
// CHECK: float32[4000000] = kernel
// CHECK: remark: while is run by the plan, with a launch for each step: its steps are worth threads
