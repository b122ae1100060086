// A function waits for what it has stored, though no result depends on that.
func.func @put(%x: tensor<4xf32>) {
  %y = stablehlo.tanh %x : tensor<4xf32>
  ml_program.global_store @state = %y : tensor<4xf32>
  return
}
ml_program.global private mutable @state(dense<0.0> : tensor<4xf32>) : tensor<4xf32>
// CHECK: global_store @state
// CHECK-NEXT: call @put$wait()
// CHECK: func.func private @put$wait() attributes {inlining_policy = #util.inline.never}
// CHECK-NEXT: %[[STATE:.*]] = ml_program.global_load @state
// CHECK-NEXT: util.optimization_barrier %[[STATE]]
