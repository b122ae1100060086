func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.optimization_barrier %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
// CHECK: %[[TIED:.*]] = flow.tensor.tie_shape {{.*}}{%dim}
// CHECK-NEXT: return %[[TIED]]
