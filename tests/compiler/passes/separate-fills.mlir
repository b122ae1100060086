func.func @main(%x: tensor<4xf32>, %fill: tensor<f32>) -> tensor<6xf32> {
  %y = stablehlo.pad %x, %fill, low = [0], high = [2], interior = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}
// CHECK: %[[COPY:.*]] = stablehlo.select {{[^,]*}}, %arg1,
// CHECK-NEXT: stablehlo.pad %arg0, %[[COPY]],
