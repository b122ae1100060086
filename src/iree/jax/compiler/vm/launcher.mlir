// Host code that runs any executable's runner. `launcher.py` fills in the words in capitals.

// The dialect's own operations take only an executable that is a part of the module.
util.func private @hal.executable.create(!hal.device, i64, !util.buffer, !util.buffer, !util.buffer)
  -> !hal.executable
util.func private @hal.executable.lookup.function(!hal.executable, !util.buffer) -> i64

util.global private mutable @device : !hal.device
util.global private mutable @executable : !hal.executable
util.global private mutable @function : i64
// The frame, as the host and as a dispatch see it. IREE cannot return a mutable global's buffer.
util.global private mutable @frame : !util.list<!util.buffer>
util.global private mutable @binding : !hal.buffer

// Also gives the number of the device's workers.
util.func public @load(%code: !util.buffer) -> (!hal.executable, i32) {
  %c0 = arith.constant 0 : index
  %anywhere = arith.constant -1 : i64
  %format = util.buffer.constant : !util.buffer = "$FORMAT"
  %no_constants = util.null : !util.buffer
  %device = hal.devices.get %c0 : !hal.device
  %executable = util.call @hal.executable.create(%device, %anywhere, %format, %code, %no_constants)
    : (!hal.device, i64, !util.buffer, !util.buffer, !util.buffer) -> !hal.executable
  %told, %workers = hal.device.query<%device : !hal.device>
    key("hal.dispatch" :: "concurrency") : i1, i32 = 1 : i32
  util.return %executable, %workers : !hal.executable, i32
}

// Gives this context its executable, and a frame of so many bytes.
util.func public @open(%executable: !hal.executable, %bytes: i64) {
  %c0 = arith.constant 0 : index
  %anywhere = arith.constant -1 : i64
  %zero = arith.constant 0 : i8
  %name = util.buffer.constant : !util.buffer = "run"
  %function = util.call @hal.executable.lookup.function(%executable, %name)
    : (!hal.executable, !util.buffer) -> i64
  %size = arith.index_cast %bytes : i64 to index
  %frame = util.buffer.alloc uninitialized <alignment = 64> : !util.buffer{%size}
  util.buffer.fill %zero, %frame[%c0 for %size] : i8 -> !util.buffer{%size}
  %device = hal.devices.get %c0 : !hal.device
  %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
  %type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
  %is_imported, %binding = hal.allocator.import<%allocator : !hal.allocator>
    source(%frame : !util.buffer)[%c0, %size] affinity(%anywhere) type(%type) usage(%usage)
    : i1, !hal.buffer
  cf.assert %is_imported, "the device does not share the host's memory"
  %c1 = arith.constant 1 : index
  %holder = util.list.create %c1 : !util.list<!util.buffer>
  util.list.resize %holder, %c1 : !util.list<!util.buffer>
  util.list.set %holder[%c0], %frame : !util.list<!util.buffer>
  util.global.store %device, @device : !hal.device
  util.global.store %executable, @executable : !hal.executable
  util.global.store %function, @function : i64
  util.global.store %holder, @frame : !util.list<!util.buffer>
  util.global.store %binding, @binding : !hal.buffer
  util.return
}

util.func public @"$FLAGS_FUNCTION"(%unused: !hal.buffer) -> !util.buffer {
  %c0 = arith.constant 0 : index
  %holder = util.global.load @frame : !util.list<!util.buffer>
  %frame = util.list.get %holder[%c0] : !util.list<!util.buffer>
  util.return %frame : !util.buffer
}

// The frame has all addresses already. Those of the bindings go to spare registers.
util.func private @dispatch(%commands: !hal.command_buffer, %workgroups: i32, %spare: i32) {
  %c1 = arith.constant 1 : index
  %c0 = arith.constant 0 : index
  %whole = arith.constant -1 : index
  %count = arith.index_cast %workgroups : i32 to index
  %executable = util.global.load @executable : !hal.executable
  %function = util.global.load @function : i64
  %binding = util.global.load @binding : !hal.buffer
  hal.command_buffer.dispatch<%commands : !hal.command_buffer>
    target(%executable : !hal.executable)[%function] workgroups([%count, %c1, %c1])
    constants([%spare]) bindings([$BINDINGS]) flags("None")
  hal.command_buffer.finalize<%commands : !hal.command_buffer>
  util.return
}

// A device without workers runs these commands as they are recorded.
util.func public @run_inline(%workgroups: i32, %spare: i32) {
  %anywhere = arith.constant -1 : i64
  %device = util.global.load @device : !hal.device
  %commands = hal.command_buffer.create device(%device : !hal.device)
    mode("OneShot|AllowInlineExecution") categories("Dispatch") affinity(%anywhere)
    : !hal.command_buffer
  util.call @dispatch(%commands, %workgroups, %spare) : (!hal.command_buffer, i32, i32) -> ()
  util.return
}

util.func public @run(%workgroups: i32, %spare: i32) {
  %anywhere = arith.constant -1 : i64
  %forever = arith.constant -1 : i32
  %now = util.null : !hal.fence
  %device = util.global.load @device : !hal.device
  %commands = hal.command_buffer.create device(%device : !hal.device) mode(OneShot)
    categories("Dispatch") affinity(%anywhere) : !hal.command_buffer
  util.call @dispatch(%commands, %workgroups, %spare) : (!hal.command_buffer, i32, i32) -> ()
  %signal = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.execute<%device : !hal.device> affinity(%anywhere) wait(%now) signal(%signal)
    commands(%commands) flags("None")
  %status = hal.fence.await until([%signal]) timeout_millis(%forever) flags("None") : i32
  util.status.check_ok %status, "the runner has failed"
  util.return
}
