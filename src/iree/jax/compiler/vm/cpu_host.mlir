// What the host code of every module for a CPU has. `cpu_host.py` fills in the words in capitals.

hal.executable private @own.runner {
  hal.executable.binary public @code
    <format = "$FORMAT", data = dense<0> : vector<1xi8>, mime_type = "$MIME_TYPE">
}

// A device without workers, if the module has one. It runs commands as they are recorded.
util.global private mutable @own.inline_device : !hal.device
// How many threads the current call has, and whether it uses that device.
util.global private mutable @own.team : index
util.global private mutable @own.is_inline : i1
util.global private @own.executable : !hal.executable
util.global private @own.bind_function : i64
util.global private @own.run_function : i64
util.global private @own.workers : index
// The frame as a dispatch sees it, which is also bound in place of what is missing.
util.global private @own.filler : !hal.buffer

util.func private @own.open() {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %anywhere = arith.constant -1 : i64
  util.call @own.open_device() : () -> ()
  %device = util.global.load @own.device : !hal.device
  %allocator = util.global.load @own.allocator : !hal.allocator
  %executable = hal.executable.create device(%device : !hal.device) affinity(%anywhere)
    target(@own.runner::@code) : !hal.executable
  %bind = hal.executable.lookup.function target(%executable : !hal.executable)
    function(@own.runner::@code::@bind) : i64
  %run = hal.executable.lookup.function target(%executable : !hal.executable)
    function(@own.runner::@code::@run) : i64
  %told, %concurrency = hal.device.query<%device : !hal.device>
    key("hal.dispatch" :: "concurrency") : i1, i32 = 1 : i32
  %all = arith.index_cast %concurrency : i32 to index
  %most = arith.constant $MOST_SHARES : index
  %workers = arith.minsi %all, %most : index
  %size = arith.constant $FRAME_BYTES : index
  %frame = util.global.load @own.frame : !util.buffer
  %type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
  %is_imported, %binding = hal.allocator.import<%allocator : !hal.allocator>
    source(%frame : !util.buffer)[%c0, %size] affinity(%anywhere) type(%type) usage(%usage)
    : i1, !hal.buffer
  cf.assert %is_imported, "the device does not share the host's memory"
  %has_id, %is_sync = hal.device.query<%device : !hal.device>
    key("hal.device.id" :: "local-sync") : i1, i1 = false
  %no_device = util.null : !hal.device
  %inline_device = arith.select %is_sync, %device, %no_device : !hal.device
  util.global.store %inline_device, @own.inline_device : !hal.device
  util.global.store %executable, @own.executable : !hal.executable
  util.global.store %bind, @own.bind_function : i64
  util.global.store %run, @own.run_function : i64
  util.global.store %workers, @own.workers : index
  util.global.store %binding, @own.filler : !hal.buffer
  util.return
}

// A device with workers hands even one workgroup to one of them, which takes tens of microseconds.
util.func public @"$LEND_FUNCTION"(%device: !hal.device) {
  util.global.store %device, @own.inline_device : !hal.device
  util.return
}

// Chooses the threads and the device of a call.
util.func private @own.begin(%is_shared: i1) attributes {inlining_policy = #util.inline.never} {
  %c1 = arith.constant 1 : index
  %no_device = util.null : !hal.device
  %workers = util.global.load @own.workers : index
  %inline_device = util.global.load @own.inline_device : !hal.device
  %team = arith.select %is_shared, %workers, %c1 : index
  %is_alone = arith.cmpi eq, %team, %c1 : index
  %has_device = util.cmp.ne %inline_device, %no_device : !hal.device
  %is_inline = arith.andi %is_alone, %has_device : i1
  util.global.store %team, @own.team : index
  util.global.store %is_inline, @own.is_inline : i1
  util.return
}

// The device's pool keeps large blocks, so that a call meets no page faults.
util.func private @own.allocate_any(%size: index, %wait: !hal.fence) -> (!hal.buffer, !hal.fence)
    attributes {inlining_policy = #util.inline.never} {
  %smallest_pooled = arith.constant $SMALLEST_POOLED : index
  %is_small = arith.cmpi slt, %size, %smallest_pooled : index
  cf.cond_br %is_small, ^small, ^pooled
^small:
  %plain = util.call @own.allocate(%size) : (index) -> !hal.buffer
  util.return %plain, %wait : !hal.buffer, !hal.fence
^pooled:
  %anywhere = arith.constant -1 : i64
  %pool = arith.constant 0 : i64
  %type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
  %is_inline = util.global.load @own.is_inline : i1
  %inline_device = util.global.load @own.inline_device : !hal.device
  %own_device = util.global.load @own.device : !hal.device
  %device = arith.select %is_inline, %inline_device, %own_device : !hal.device
  %signal = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  %buffer = hal.device.queue.alloca<%device : !hal.device> affinity(%anywhere) wait(%wait)
    signal(%signal) pool(%pool) type(%type) usage(%usage) flags("None") : !hal.buffer{%size}
  util.return %buffer, %signal : !hal.buffer, !hal.fence
}

// The module's own bytes, or a copy if whoever loaded the module has not aligned it.
util.func private @own.map(%data: !util.buffer, %size: index) -> !hal.buffer {
  %c0 = arith.constant 0 : index
  %anywhere = arith.constant -1 : i64
  %type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage|SharingImmutable"> : i32
  %allocator = util.global.load @own.allocator : !hal.allocator
  %is_mapped, %mapped = hal.allocator.import<%allocator : !hal.allocator>
    source(%data : !util.buffer)[%c0, %size] affinity(%anywhere) type(%type) usage(%usage)
    : i1, !hal.buffer
  cf.cond_br %is_mapped, ^done(%mapped : !hal.buffer), ^copy
^copy:
  %copy = util.buffer.alloc uninitialized <alignment = 64> : !util.buffer{%size}
  util.buffer.copy %data[%c0], %copy[%c0], %size : !util.buffer{%size} -> !util.buffer{%size}
  %is_copied, %copied = hal.allocator.import<%allocator : !hal.allocator>
    source(%copy : !util.buffer)[%c0, %size] affinity(%anywhere) type(%type) usage(%usage)
    : i1, !hal.buffer
  cf.br ^done(%copied : !hal.buffer)
^done(%buffer: !hal.buffer):
  util.return %buffer : !hal.buffer
}

// Commands that start after a fence, which `execute` must be given too.
util.func private @own.new_commands(%wait: !hal.fence) -> !hal.command_buffer
    attributes {inlining_policy = #util.inline.never} {
  %anywhere = arith.constant -1 : i64
  %is_inline = util.global.load @own.is_inline : i1
  cf.cond_br %is_inline, ^inline, ^queued
^queued:
  %device = util.global.load @own.device : !hal.device
  %queued = hal.command_buffer.create device(%device : !hal.device) mode(OneShot)
    categories("Transfer|Dispatch") affinity(%anywhere) : !hal.command_buffer
  util.return %queued : !hal.command_buffer
^inline:
  %no_fence = util.null : !hal.fence
  %is_ready = util.cmp.eq %wait, %no_fence : !hal.fence
  cf.cond_br %is_ready, ^ready, ^wait
^wait:
  util.call @own.await(%wait) : (!hal.fence) -> ()
  cf.br ^ready
^ready:
  %inline_device = util.global.load @own.inline_device : !hal.device
  %commands = hal.command_buffer.create device(%inline_device : !hal.device)
    mode("OneShot|AllowInlineExecution") categories("Transfer|Dispatch") affinity(%anywhere)
    : !hal.command_buffer
  util.return %commands : !hal.command_buffer
}

util.func private @own.execute(%commands: !hal.command_buffer, %wait: !hal.fence) {
  hal.command_buffer.finalize<%commands : !hal.command_buffer>
  %is_inline = util.global.load @own.is_inline : i1
  cf.cond_br %is_inline, ^done, ^queue
^queue:
  %anywhere = arith.constant -1 : i64
  %device = util.global.load @own.device : !hal.device
  %signal = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.execute<%device : !hal.device> affinity(%anywhere) wait(%wait) signal(%signal)
    commands(%commands) flags("None")
  util.call @own.await(%signal) : (!hal.fence) -> ()
  cf.br ^done
^done:
  util.return
}

util.func private @own.bind(%commands: !hal.command_buffer, %register: i32, $AHEAD_PARAMETERS)
    attributes {inlining_policy = #util.inline.never} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %whole = arith.constant -1 : index
  %executable = util.global.load @own.executable : !hal.executable
  %function = util.global.load @own.bind_function : i64
  %frame = util.global.load @own.filler : !hal.buffer
  hal.command_buffer.dispatch<%commands : !hal.command_buffer>
    target(%executable : !hal.executable)[%function] workgroups([%c1, %c1, %c1])
    constants([%register]) bindings([(%frame : !hal.buffer)[%c0, %whole], $AHEAD_BINDINGS])
    flags("None")
  util.return
}

// IREE frees a buffer after the last operation that names it, but the runner has its address until
// it is done. A call of this function keeps a buffer alive until then.
util.func private @own.release(%buffer: !hal.buffer)
    attributes {inlining_policy = #util.inline.never} {
  %kept = util.optimization_barrier %buffer : !hal.buffer
  util.return
}

// Appends a run to some commands, and gives its status once they are done.
util.func private @own.run(%commands: !hal.command_buffer, %wait: !hal.fence, %register: i32,
                       $RUN_PARAMETERS) -> i64
    attributes {inlining_policy = #util.inline.never} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %whole = arith.constant -1 : index
  %zero = arith.constant 0 : i64
  %size = arith.constant $FRAME_BYTES : index
  %team_at = arith.constant $TEAM_BYTE : index
  %status_at = arith.constant $STATUS_BYTE : index
  %team_state_at = arith.constant $ARRIVALS_BYTE : index
  %team_state_size = arith.constant $TEAM_STATE_BYTES : index
  %needs_team = arith.constant $NEEDS_TEAM : i64
  %no_fence = util.null : !hal.fence
  %executable = util.global.load @own.executable : !hal.executable
  %function = util.global.load @own.run_function : i64
  %frame = util.global.load @own.frame : !util.buffer
  %binding = util.global.load @own.filler : !hal.buffer
  %team = util.global.load @own.team : index
  %team_word = arith.index_cast %team : index to i64
  util.buffer.store %team_word, %frame[%team_at for %c8] : i64 -> !util.buffer{%size}
  // From 16 workgroups on, each of IREE's workers claims eight at a time.
  %is_many = arith.cmpi sge, %team, %c16 : index
  %spread = arith.muli %team, %c8 : index
  %count = arith.select %is_many, %spread, %team : index
  cf.br ^run(%commands, %wait : !hal.command_buffer, !hal.fence)
^run(%next: !hal.command_buffer, %after: !hal.fence):
  util.buffer.fill %zero, %frame[%team_state_at for %team_state_size] : i64 -> !util.buffer{%size}
  hal.command_buffer.dispatch<%next : !hal.command_buffer>
    target(%executable : !hal.executable)[%function] workgroups([%count, %c1, %c1])
    constants([%register]) bindings([(%binding : !hal.buffer)[%c0, %whole], $RUN_BINDINGS])
    flags("None")
  util.call @own.execute(%next, %after) : (!hal.command_buffer, !hal.fence) -> ()
  %status = util.buffer.load %frame[%status_at for %c8] : !util.buffer{%size} -> i64
  %is_unfinished = arith.cmpi eq, %status, %needs_team : i64
  cf.cond_br %is_unfinished, ^again, ^done
^again:
  %more = util.call @own.new_commands(%no_fence) : (!hal.fence) -> !hal.command_buffer
  cf.br ^run(%more, %no_fence : !hal.command_buffer, !hal.fence)
^done:
  util.return %status : i64
}
