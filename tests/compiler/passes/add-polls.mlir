// A loop that will become a kernel reads the stop flag, unless it is sure to end soon.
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
func.func @counted() -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %n = stablehlo.constant dense<1000> : tensor<i32>
  %r = stablehlo.while(%i = %one) : tensor<i32>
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
// CHECK: %[[GO:.*]] = stablehlo.custom_call {{.*}} label = "poll"
// CHECK-NEXT: stablehlo.return %[[GO]]
// CHECK: func.func @counted
// CHECK-NOT: poll
// CHECK: globals: iree_jax$stop
