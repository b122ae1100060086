// AFTER: lower-to-loops
// A choice between an array and its update becomes a guard on the update's store.
func.func @main(%x: tensor<1000xf32>, %part: tensor<8xf32>, %at: tensor<i32>, %p: tensor<i1>) -> tensor<1000xf32> {
  %new = stablehlo.dynamic_update_slice %x, %part, %at : (tensor<1000xf32>, tensor<8xf32>, tensor<i32>) -> tensor<1000xf32>
  %y = stablehlo.select %p, %new, %x : tensor<i1>, tensor<1000xf32>
  return %y : tensor<1000xf32>
}
// CHECK: a4: float32[1000] = compute on a0
// CHECK-NEXT: for i0 < 8
// CHECK: a4[i0 + clamp({{.*}}, 992)] = x{{.}} if x
// CHECK-NEXT: give a4
