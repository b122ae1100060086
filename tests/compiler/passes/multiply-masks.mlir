func.func @main(%x: tensor<4xf32>, %mask: tensor<4xi1>) -> tensor<4xf32> {
  %numbers = stablehlo.convert %mask : (tensor<4xi1>) -> tensor<4xf32>
  %y = stablehlo.multiply %numbers, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
// CHECK: stablehlo.constant dense<0.0
// CHECK-NEXT: %[[ZERO:.*]] = stablehlo.broadcast_in_dim
// CHECK-NEXT: %[[Y:.*]] = stablehlo.select %arg1, %arg0, %[[ZERO]]
// CHECK-NEXT: return %[[Y]]
