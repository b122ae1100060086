// AFTER: name-sizes
// For few enough rows, the call takes the copy that is marked for one kernel.
func.func @main(%x: tensor<?xf32>, %go: tensor<i1>) -> tensor<?xf32> attributes {iree_jax.sizes = "[[0, 0, \22n\22]]"} {
  %y = stablehlo.while(%state = %x) : tensor<?xf32>
  cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.negate %state : tensor<?xf32>
    stablehlo.return %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}
// CHECK: stablehlo.case
// CHECK-NEXT: stablehlo.while{{.*}} : tensor<?xf32, "n">{{$}}
// CHECK: stablehlo.while{{.*}}iree_jax.short
