func.func @main(%z: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %r = stablehlo.reverse %z, dims = [0] : tensor<4xcomplex<f32>>
  return %r : tensor<4xcomplex<f32>>
}
// CHECK: stablehlo.real
// CHECK: stablehlo.imag
// CHECK-COUNT-2: stablehlo.reverse {{.*}} : tensor<4xf32>
// CHECK: stablehlo.complex
