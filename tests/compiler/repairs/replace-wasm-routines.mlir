// Nothing is left that LLVM would call a routine for.
func.func @kernel(%x: f16, %y: f32) -> (f16, f32) {
  %square = arith.mulf %x, %x : f16
  %rounded = math.roundeven %y : f32
  return %square, %rounded : f16, f32
}
// CHECK: arith.bitcast %arg0 : f16 to i16
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.bitcast {{.*}} : i16 to f16
// CHECK-NOT: math.roundeven
// CHECK: return
