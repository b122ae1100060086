func.func @main(%x: tensor<4xf32>, %fill: tensor<f32>, %i: tensor<i32>) -> tensor<6xf32> {
  %y = stablehlo.pad %x, %fill, low = [0], high = [2], interior = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
  %z = stablehlo.dynamic_update_slice %y, %x, %i : (tensor<6xf32>, tensor<4xf32>, tensor<i32>) -> tensor<6xf32>
  return %z : tensor<6xf32>
}
// CHECK: %[[FILL:.*]] = stablehlo.select {{[^,]*}}, %arg1,
// CHECK-NEXT: %[[Y:.*]] = stablehlo.pad %arg0, %[[FILL]],
// CHECK: %[[COPY:.*]] = stablehlo.select {{[^,]*}}, %[[Y]],
// CHECK-NEXT: stablehlo.dynamic_update_slice %[[COPY]],
