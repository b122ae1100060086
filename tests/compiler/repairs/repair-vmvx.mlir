// The machine would fold `x * 0`, and take IEEE's remainder.
func.func @kernel(%x: f32, %y: f32) -> (f32, f32) {
  %zero = arith.constant 0.0 : f32
  %product = arith.mulf %x, %zero : f32
  %rest = arith.remf %x, %y : f32
  return %product, %rest : f32, f32
}
// CHECK: %[[X:.*]] = arith.select {{[^,]*}}, %arg0,
// CHECK: arith.mulf %[[X]],
// CHECK-NOT: arith.remf
// CHECK: return
