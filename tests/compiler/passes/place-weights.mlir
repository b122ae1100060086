// AFTER: declare-globals
// A weight that is to be embedded gets its value.
ml_program.global private @w(dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
func.func @main() -> tensor<2xf32> {
  %w = ml_program.global_load @w : tensor<2xf32>
  return %w : tensor<2xf32>
}
// CHECK: ml_program.global private @w(dense<[1.0
