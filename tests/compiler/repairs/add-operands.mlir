// A dispatch with two results and no array among its operands gets one that it does not read.
stream.executable private @kernels {
  stream.executable.export public @pair
  builtin.module {
    func.func @pair(%a: !stream.binding, %b: !stream.binding) { return }
  }
}
util.func public @main() -> (tensor<f32>, tensor<f32>) {
  %r:2 = flow.dispatch @kernels::@pair() : () -> (tensor<f32>, tensor<f32>)
  util.return %r#0, %r#1 : tensor<f32>, tensor<f32>
}
// CHECK: func.func @pair(%arg0: !stream.binding, %arg1: !stream.binding, %arg2: !stream.binding)
// CHECK: %[[UNUSED:.*]] = flow.tensor.alloca
// CHECK-NEXT: flow.dispatch @kernels::@pair(%[[UNUSED]])
