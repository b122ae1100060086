func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
// CHECK: @main(%arg0: tensor<4xf32>, %arg1: !hal.buffer {iree.abi.output = 0 : index})
