// The machine would fold `x * 0`.
func.func @kernel(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %product = arith.mulf %x, %zero : f32
  return %product : f32
}
// CHECK: %[[X:.*]] = arith.select {{[^,]*}}, %arg0,
// CHECK: arith.mulf %[[X]],
