// A copy is a `select` on a truth that IREE cannot see through.
func.func @main(%x: tensor<2xf32>, %i: tensor<i32>) -> tensor<2xf32> {
  %c = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = "stablehlo.case"(%i) ({
    stablehlo.return %x : tensor<2xf32>
  }, {
    stablehlo.return %c : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
// CHECK: stablehlo.return %arg0
// CHECK: %[[COPY:.*]] = stablehlo.select {{[^,]*}}, %cst,
// CHECK-NEXT: stablehlo.return %[[COPY]]
