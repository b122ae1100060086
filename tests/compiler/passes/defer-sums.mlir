func.func @main(%xs: tensor<9x2x64xf32>, %first: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<9> : tensor<i32>
  %loop:2 = stablehlo.while(%i = %zero, %total = %first) : tensor<i32>, tensor<64x64xf32>
  cond {
    %less = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  } do {
    %slice = stablehlo.dynamic_slice %xs, %i, %zero, %zero, sizes = [1, 2, 64] : (tensor<9x2x64xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x2x64xf32>
    %x = stablehlo.reshape %slice : (tensor<1x2x64xf32>) -> tensor<2x64xf32>
    %y = stablehlo.tanh %x : tensor<2x64xf32>
    %outer = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0] : (tensor<2x64xf32>, tensor<2x64xf32>) -> tensor<64x64xf32>
    %sum = stablehlo.add %total, %outer : tensor<64x64xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %sum : tensor<i32>, tensor<64x64xf32>
  }
  return %loop#1 : tensor<64x64xf32>
}
// CHECK: stablehlo.while
// CHECK-NOT: tensor<64x64xf32>
// CHECK: stablehlo.dynamic_update_slice
// CHECK: stablehlo.return
// CHECK: stablehlo.dot_general {{.*}} contracting_dims = [0, 1] x [0, 1]
// CHECK-NEXT: stablehlo.add %arg1
