// AFTER: fuse-matmuls
// The matmul's right operand does not change, so it is packed once, before the loop.
func.func @main(%x: tensor<512x64xf32>, %w: tensor<64x64xf32>, %n: tensor<i32>) -> tensor<512x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<512x64xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.dot_general %y, %w, contracting_dims = [1] x [1] : (tensor<512x64xf32>, tensor<64x64xf32>) -> tensor<512x64xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<512x64xf32>
  }
  return %r#1 : tensor<512x64xf32>
}
// CHECK: stablehlo.transpose
// CHECK: stablehlo.while
// CHECK-NOT: stablehlo.transpose
// CHECK: label = "matmul_1x512x64x64"
