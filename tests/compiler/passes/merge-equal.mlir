// The two additions differ, and their kernels do not.
// AFTER: fuse-maps
func.func @main(%x: tensor<99xf32>) -> (tensor<99xf32>, tensor<99xf32>) {
  %same = stablehlo.reshape %x : (tensor<99xf32>) -> tensor<99xf32>
  %y = stablehlo.add %x, %x : tensor<99xf32>
  %z = stablehlo.add %same, %same : tensor<99xf32>
  return %y, %z : tensor<99xf32>, tensor<99xf32>
}
// CHECK: return %[[Y:.*]], %[[Y]] :
