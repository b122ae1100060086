ml_program.global private @used(dense<1.0> : tensor<f32>) : tensor<f32>
ml_program.global private @unused(dense<2.0> : tensor<f32>) : tensor<f32>
ml_program.global private mutable @state(dense<3.0> : tensor<f32>) : tensor<f32>
func.func @main() -> tensor<f32> {
  %x = ml_program.global_load @used : tensor<f32>
  return %x : tensor<f32>
}
// CHECK: globals: used, state{{$}}
