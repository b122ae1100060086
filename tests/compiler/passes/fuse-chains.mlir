func.func @main(%q: tensor<512x8xf32>, %k: tensor<2048x8xf32>) -> (tensor<512x8xf32>, tensor<512xf32>) {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<512x8xf32>, tensor<2048x8xf32>) -> tensor<512x2048xf32>
  %top = stablehlo.reduce(%s init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<512x2048xf32>, tensor<f32>) -> tensor<512xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<512xf32>) -> tensor<512x2048xf32>
  %shifted = stablehlo.subtract %s, %tops : tensor<512x2048xf32>
  %e = stablehlo.exponential %shifted : tensor<512x2048xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x2048xf32>, tensor<f32>) -> tensor<512xf32>
  %y = stablehlo.dot_general %e, %k, contracting_dims = [1] x [0] : (tensor<512x2048xf32>, tensor<2048x8xf32>) -> tensor<512x8xf32>
  return %y, %sum : tensor<512x8xf32>, tensor<512xf32>
}
// CHECK-NOT: tensor<512x2048xf32>
// CHECK: kernel({{.*}} label = "chain_512x2048"
// CHECK-NOT: tensor<512x2048xf32>
