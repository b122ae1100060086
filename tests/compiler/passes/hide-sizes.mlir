func.func @main(%n: index) -> tensor<i32> {
  %number = arith.index_cast %n : index to i32
  %array = tensor.from_elements %number : tensor<i32>
  %y = stablehlo.negate %array : tensor<i32>
  return %y : tensor<i32>
}
// CHECK: %[[HIDDEN:.*]] = linalg.generic
// CHECK: stablehlo.negate %[[HIDDEN]]
