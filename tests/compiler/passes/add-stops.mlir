// A loop on the host fails once the runtime has set its flag.
func.func @main(%go: tensor<i1>) -> tensor<i1> {
  %r = stablehlo.while(%more = %go) : tensor<i1>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    stablehlo.return %more : tensor<i1>
  }
  return %r : tensor<i1>
}
// CHECK: iree.reflection = {iree_jax.stop = "pure"}
// CHECK: } do {
// CHECK: util.buffer.load
// CHECK: cf.assert {{.*}}, "the call was stopped"
// CHECK: func.func @iree_jax$stop_flags
