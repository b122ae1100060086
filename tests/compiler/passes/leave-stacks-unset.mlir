func.func @main(%x: tensor<1x8192xf32>, %whole: tensor<9x8192xf32>, %longer: tensor<10x8192xf32>) -> (tensor<9x8192xf32>, tensor<10x8192xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<9> : tensor<i32>
  %loop:3 = stablehlo.while(%i = %zero, %a = %whole, %b = %longer) : tensor<i32>, tensor<9x8192xf32>, tensor<10x8192xf32>
  cond {
    %less = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  } do {
    %c = stablehlo.dynamic_update_slice %a, %x, %i, %zero : (tensor<9x8192xf32>, tensor<1x8192xf32>, tensor<i32>, tensor<i32>) -> tensor<9x8192xf32>
    %d = stablehlo.dynamic_update_slice %b, %x, %i, %zero : (tensor<10x8192xf32>, tensor<1x8192xf32>, tensor<i32>, tensor<i32>) -> tensor<10x8192xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %c, %d : tensor<i32>, tensor<9x8192xf32>, tensor<10x8192xf32>
  }
  return %loop#1, %loop#2 : tensor<9x8192xf32>, tensor<10x8192xf32>
}
// CHECK: %[[UNSET:[0-9]+]] = stablehlo.custom_call {{.*}} label = "unset"
// CHECK: stablehlo.while({{.*}} = %[[UNSET]], {{.*}} = %arg2)
