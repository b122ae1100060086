func.func @main(%q: tensor<40x8xf32>, %k: tensor<50x8xf32>) -> tensor<40x8xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<40x8xf32>, tensor<50x8xf32>) -> tensor<40x50xf32>
  %top = stablehlo.reduce(%s init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<40x50xf32>, tensor<f32>) -> tensor<40xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<40xf32>) -> tensor<40x50xf32>
  %shifted = stablehlo.subtract %s, %tops : tensor<40x50xf32>
  %e = stablehlo.exponential %shifted : tensor<40x50xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<40x50xf32>, tensor<f32>) -> tensor<40xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<40xf32>) -> tensor<40x50xf32>
  %weights = stablehlo.divide %e, %sums : tensor<40x50xf32>
  %y = stablehlo.dot_general %weights, %k, contracting_dims = [1] x [0] : (tensor<40x50xf32>, tensor<50x8xf32>) -> tensor<40x8xf32>
  return %y : tensor<40x8xf32>
}
// CHECK-NOT: tensor<40x50xf32>
// CHECK: kernel(%arg0, %arg1, %arg1, {{.*}} label = "attention_40x50x8"
// CHECK-NEXT: return
