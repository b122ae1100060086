// With AVX, a kernel keeps its code for 32 bytes, the constant 300, and loses that for 64.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %sizes = stablehlo.constant dense<1> : tensor<1xi32>
  %y = stablehlo.custom_call @iree_jax.kernel(%x, %sizes) {updates = 1, serialized = "[\22widths\22,[],[[0,\22float32\22,4,\22binding\22,0]],[[\22constant\22,[[2,\22bool\22,1]],[],[],0,[]]],[[\22if\22,[],[[2,\22bool\22,1]],[],\22vectors_of_32_bytes\22,[[[],[[\22constant\22,[[3,\22index\22,1]],[],[],300,[]]],[]],[[],[],[]]]],[\22if\22,[],[[2,\22bool\22,1]],[],\22vectors_of_64_bytes\22,[[[],[[\22constant\22,[[4,\22index\22,1]],[],[],400,[]]],[]],[[],[],[]]]]]]"} : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
// CHECK: vectors_of_32_bytes{{.*}},300,{{.*}}vectors_of_64_bytes
// CHECK-NOT: 400
