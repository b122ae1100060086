// What the host code of every module has. `functions.py` fills in the words in capitals.
// No procedure's name has a dot, so none collides with these.

util.global private @own.device : !hal.device
util.global private @own.allocator : !hal.allocator
// The words of `format/frames.py`.
util.global private @own.frame : !util.buffer
// The state and the constants.
util.global private @own.buffers : !util.list<!hal.buffer>
// The largest arena so far. A new one would cost a CPU a fault for each page, and a GPU a long wait.
util.global private mutable @own.arena : !hal.buffer
util.global private mutable @own.arena_size : index

util.func private @own.open_device() {
  %c0 = arith.constant 0 : index
  %device = hal.devices.get %c0 : !hal.device
  %known, %fits = hal.device.query<%device : !hal.device>
    key("hal.executable.format" :: "$FORMAT") : i1, i1 = false
  cf.assert %fits, "the device cannot run code of the format $FORMAT"
  %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
  %size = arith.constant $FRAME_BYTES : index
  %zero = arith.constant 0 : i8
  %frame = util.buffer.alloc uninitialized <alignment = 64> : !util.buffer{%size}
  util.buffer.fill %zero, %frame[%c0 for %size] : i8 -> !util.buffer{%size}
  %count = arith.constant $BUFFER_COUNT : index
  %buffers = util.list.create %count : !util.list<!hal.buffer>
  util.list.resize %buffers, %count : !util.list<!hal.buffer>
  util.global.store %device, @own.device : !hal.device
  util.global.store %allocator, @own.allocator : !hal.allocator
  util.global.store %frame, @own.frame : !util.buffer
  util.global.store %buffers, @own.buffers : !util.list<!hal.buffer>
  util.return
}

util.func private @own.allocate(%size: index) -> !hal.buffer
    attributes {inlining_policy = #util.inline.never} {
  %anywhere = arith.constant -1 : i64
  %type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
  %allocator = util.global.load @own.allocator : !hal.allocator
  %buffer = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%anywhere)
    type(%type) usage(%usage) : !hal.buffer{%size}
  util.return %buffer : !hal.buffer
}

util.func private @own.await(%fence: !hal.fence) {
  %forever = arith.constant -1 : i32
  %status = hal.fence.await until([%fence]) timeout_millis(%forever) flags("None") : i32
  util.status.check_ok %status, "the device has failed"
  util.return
}

util.func private @own.reserve(%size: index) -> !hal.buffer
    attributes {inlining_policy = #util.inline.never} {
  %held = util.global.load @own.arena_size : index
  %fits = arith.cmpi sle, %size, %held : index
  cf.cond_br %fits, ^done, ^grow
^grow:
  // The old one goes first, and stays gone if there is no memory for the new one.
  %c0 = arith.constant 0 : index
  %none = util.null : !hal.buffer
  util.global.store %none, @own.arena : !hal.buffer
  util.global.store %c0, @own.arena_size : index
  %larger = util.call @own.allocate(%size) : (index) -> !hal.buffer
  util.global.store %larger, @own.arena : !hal.buffer
  util.global.store %size, @own.arena_size : index
  cf.br ^done
^done:
  %arena = util.global.load @own.arena : !hal.buffer
  util.return %arena : !hal.buffer
}
