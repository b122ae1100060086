func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.custom_call @my_kernel(%x) : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
// CHECK: error: {{.*}} it calls "my_kernel", which a module does not hold
