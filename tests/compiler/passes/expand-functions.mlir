// IREE has an exponential in float32, but no sine that is right, and no remainder of float64.
func.func @main(%x: tensor<4xf32>, %y: tensor<f64>) -> (tensor<4xf32>, tensor<f64>) {
  %grown = stablehlo.exponential %x : tensor<4xf32>
  %wave = stablehlo.sine %grown : tensor<4xf32>
  %rest = stablehlo.remainder %y, %y : tensor<f64>
  return %wave, %rest : tensor<4xf32>, tensor<f64>
}
// CHECK: stablehlo.exponential
// CHECK-NOT: stablehlo.sine
// CHECK: stablehlo.select {{.*}} tensor<4xf32>
// CHECK: stablehlo.while
// CHECK: stablehlo.remainder {{.*}} : tensor<ui64>
// CHECK-NOT: stablehlo.remainder {{.*}} : tensor<f64>
// CHECK: return
