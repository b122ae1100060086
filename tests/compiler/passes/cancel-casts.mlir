func.func @main(%x: tensor<4xui8>) -> tensor<4xui8> {
  %there = builtin.unrealized_conversion_cast %x : tensor<4xui8> to tensor<4xi8>
  %back = builtin.unrealized_conversion_cast %there : tensor<4xi8> to tensor<4xui8>
  return %back : tensor<4xui8>
}
// CHECK: func.func @main
// CHECK-NEXT: return %arg0
