// SPIR-V's remainder and IREE's logarithm are inexact.
func.func @kernel(%x: f32, %y: f32) -> f32 {
  %rest = arith.remf %x, %y : f32
  %log = math.log %rest : f32
  return %log : f32
}
// CHECK: func.func @kernel
// CHECK-NOT: arith.remf
// CHECK-NOT: math.log
// CHECK: return
