ml_program.global private mutable @g(dense<1.0> : tensor<4xf32>) : tensor<4xf32>
func.func @main() -> tensor<4xf32> {
  %g = ml_program.global_load @g : tensor<4xf32>
  return %g : tensor<4xf32>
}
// CHECK: ml_program.global private mutable @g(dense<1.0
