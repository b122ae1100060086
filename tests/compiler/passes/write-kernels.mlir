// AFTER: lower-to-loops, narrow-updates, choose-storage, merge-nests, group-launches
// A small array of equal elements becomes a constant, and a kernel fills a large one.
func.func @small() -> tensor<9xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %y = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<f32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}
// CHECK: %[[SMALL:.*]] = stablehlo.constant dense<1.0{{.*}}> : tensor<9xf32>
// CHECK-NEXT: return %[[SMALL]]
func.func @large() -> tensor<9999xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %y = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<f32>) -> tensor<9999xf32>
  return %y : tensor<9999xf32>
}
// CHECK: %[[LARGE:.*]] = stablehlo.custom_call @iree_jax.kernel{{.*}} label = "map_9999"
// CHECK-NEXT: return %[[LARGE]]

// A loop with no known end reads the stop flag.
func.func @open(%x: tensor<i32>, %n: tensor<i32>) -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r = stablehlo.while(%i = %x) : tensor<i32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %r : tensor<i32>
}
// CHECK: global_load @iree_jax$stop
// CHECK-NOT: stablehlo.while
// CHECK: label = "loop"
// CHECK: globals: iree_jax$stop
