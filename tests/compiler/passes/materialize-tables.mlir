func.func @main(%x: tensor<8xf32>, %i: tensor<3x1xi32>) -> tensor<3xf32> {
  %even = stablehlo.slice %x [0:8:2] : (tensor<8xf32>) -> tensor<4xf32>
  %y = "stablehlo.gather"(%even, %i) {
    dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1>
  } : (tensor<4xf32>, tensor<3x1xi32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
// CHECK: stablehlo.slice
// CHECK-NEXT: %[[HELD:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: "stablehlo.gather"(%[[HELD]],
