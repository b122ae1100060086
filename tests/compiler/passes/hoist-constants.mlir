// What follows from a weight is computed at load. Its broadcast costs nothing, and stays.
ml_program.global private @w(dense<1.0> : tensor<400xf32>) : tensor<400xf32>
func.func @sizes() -> tensor<2xi32> {
  %three = stablehlo.constant dense<3> : tensor<1xi32>
  %shape = stablehlo.concatenate %three, %three, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  return %shape : tensor<2xi32>
}
func.func @main(%x: tensor<3x400xf32>) -> tensor<3x400xf32> {
  %w = ml_program.global_load @w : tensor<400xf32>
  %e = stablehlo.exponential %w : tensor<400xf32>
  %r = stablehlo.rsqrt %e : tensor<400xf32>
  %wide = stablehlo.broadcast_in_dim %r, dims = [1] : (tensor<400xf32>) -> tensor<3x400xf32>
  %y = stablehlo.multiply %x, %wide : tensor<3x400xf32>
  return %y : tensor<3x400xf32>
}
// CHECK: util.initializer
// CHECK: stablehlo.exponential
// CHECK-NEXT: stablehlo.rsqrt
// CHECK-NEXT: util.global.store {{.*}} @constant$0
// What may be sizes stays where the host can compute it.
// CHECK: func.func @sizes
// CHECK: stablehlo.concatenate
// CHECK: func.func @main
// CHECK-NEXT: util.global.load @constant$0
// CHECK-NEXT: stablehlo.broadcast_in_dim
