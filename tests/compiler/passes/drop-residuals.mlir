func.func @main(%x: tensor<1x8xf32>, %zeros: tensor<9x8xf32>, %at: tensor<i32>) -> tensor<1x8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<9> : tensor<i32>
  %loop:4 = stablehlo.while(%i = %zero, %h = %x, %a = %zeros, %b = %zeros) : tensor<i32>, tensor<1x8xf32>, tensor<9x8xf32>, tensor<9x8xf32>
  cond {
    %less = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  } do {
    %y = stablehlo.tanh %h : tensor<1x8xf32>
    %square = stablehlo.multiply %y, %y : tensor<1x8xf32>
    %c = stablehlo.dynamic_update_slice %a, %y, %i, %zero : (tensor<9x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<9x8xf32>
    %d = stablehlo.dynamic_update_slice %b, %square, %i, %zero : (tensor<9x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<9x8xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %y, %c, %d : tensor<i32>, tensor<1x8xf32>, tensor<9x8xf32>, tensor<9x8xf32>
  }
  %first = stablehlo.dynamic_slice %loop#2, %at, %zero, sizes = [1, 8] : (tensor<9x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
  %second = stablehlo.dynamic_slice %loop#3, %at, %zero, sizes = [1, 8] : (tensor<9x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
  %sum = stablehlo.add %first, %second : tensor<1x8xf32>
  return %sum : tensor<1x8xf32>
}
// CHECK: :3 = stablehlo.while
// CHECK: %[[Y:[0-9]+]] = stablehlo.dynamic_slice
// CHECK-NEXT: stablehlo.multiply %[[Y]], %[[Y]]
// CHECK-NEXT: stablehlo.add
