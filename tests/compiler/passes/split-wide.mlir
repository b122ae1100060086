// AFTER: lower-to-loops
!part = tensor<2xf32>
func.func @main(%a: !part, %b: !part, %c: !part, %d: !part, %e: !part, %f: !part, %g: !part, %h: !part, %i: !part, %j: !part, %k: !part, %l: !part, %m: !part, %n: !part, %o: !part, %p: !part) -> tensor<32xf32> {
  %y = stablehlo.concatenate %a, %b, %c, %d, %e, %f, %g, %h, %i, %j, %k, %l, %m, %n, %o, %p, dim = 0 : (!part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part, !part) -> tensor<32xf32>
  return %y : tensor<32xf32>
}
// CHECK: a16: float32[32] = compute
// CHECK: a17: float32[32] = compute
// CHECK: give a17
