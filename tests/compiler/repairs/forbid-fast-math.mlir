// The driver may not reorder arithmetic, assume that nothing is NaN, or see a factor of zero.
spirv.module Logical GLSL450 requires #spirv.vce<v1.3, [Shader], [SPV_KHR_storage_buffer_storage_class]> {
  spirv.func @kernel() "None" {
    %two = spirv.Constant 2.0 : f32
    %zero = spirv.Constant 0.0 : f32
    %product = spirv.FMul %two, %zero : f32
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @kernel
}
// CHECK: [SignedZeroInfNanPreserve, Shader]
// CHECK: %[[HIDDEN:.*]] = spirv.Select
// CHECK-NEXT: spirv.FMul {{[^,]*}}, %[[HIDDEN]] {no_contraction}
// CHECK: spirv.ExecutionMode @kernel "SignedZeroInfNanPreserve", 32
