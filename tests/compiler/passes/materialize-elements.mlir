func.func @main(%x: tensor<8xf32>) -> tensor<1x1xf32> {
  %last = stablehlo.slice %x [7:8] : (tensor<8xf32>) -> tensor<1xf32>
  %y = stablehlo.reshape %last : (tensor<1xf32>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}
// CHECK: %[[LAST:.*]] = stablehlo.slice
// CHECK: %[[COPY:.*]] = stablehlo.select {{[^,]*}}, %[[LAST]],
// CHECK-NEXT: stablehlo.reshape %[[COPY]]
