// What the host code of every module for a GPU has. `gpu_host.py` fills in the words in capitals.

// The commands that have not been submitted yet, and how many launches they have.
util.global private mutable @own.commands : !hal.command_buffer
util.global private mutable @own.launches : index
// It is bound in place of an empty argument.
util.global private @own.filler : !hal.buffer
// The host reads a condition from here.
util.global private @own.staging : !hal.buffer

util.func private @own.open() {
  util.call @own.open_device() : () -> ()
  %size = arith.constant 16 : index
  %anywhere = arith.constant -1 : i64
  %filler = util.call @own.allocate(%size) : (index) -> !hal.buffer
  util.global.store %filler, @own.filler : !hal.buffer
  %type = hal.memory_type<"HostVisible|HostCoherent|HostCached|HostLocal|DeviceVisible"> : i32
  %usage = hal.buffer_usage<"Transfer|Mapping"> : i32
  %allocator = util.global.load @own.allocator : !hal.allocator
  %staging = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%anywhere)
    type(%type) usage(%usage) : !hal.buffer{%size}
  util.global.store %staging, @own.staging : !hal.buffer
  util.return
}

// A copy of the module's own bytes in the device's memory.
util.func private @own.upload(%data: !util.buffer, %size: index) -> !hal.buffer {
  %c0 = arith.constant 0 : index
  %start = arith.constant 0 : i64
  %anywhere = arith.constant -1 : i64
  %no_flags = arith.constant 0 : i32
  %no_fence = util.null : !hal.fence
  %device = util.global.load @own.device : !hal.device
  %buffer = util.call @own.allocate(%size) : (index) -> !hal.buffer
  %file = hal.ex.file.from_memory device(%device : !hal.device) affinity(%anywhere) access(Read)
    buffer(%data : !util.buffer)[%c0 for %size] flags(%no_flags) : !hal.file
  %signal = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.read<%device : !hal.device> affinity(%anywhere) wait(%no_fence) signal(%signal)
    source(%file : !hal.file)[%start] target(%buffer : !hal.buffer)[%c0] length(%size) flags("None")
  util.call @own.await(%signal) : (!hal.fence) -> ()
  util.return %buffer : !hal.buffer
}

// It drops whatever a call that failed has left.
util.func private @own.begin() attributes {inlining_policy = #util.inline.never} {
  %c0 = arith.constant 0 : index
  %anywhere = arith.constant -1 : i64
  %device = util.global.load @own.device : !hal.device
  %commands = hal.command_buffer.create device(%device : !hal.device) mode(OneShot)
    categories("Transfer|Dispatch") affinity(%anywhere) : !hal.command_buffer
  util.global.store %commands, @own.commands : !hal.command_buffer
  util.global.store %c0, @own.launches : index
  util.return
}

// Submits the commands, and waits for them.
util.func private @own.finish() attributes {inlining_policy = #util.inline.never} {
  %anywhere = arith.constant -1 : i64
  %no_fence = util.null : !hal.fence
  %no_commands = util.null : !hal.command_buffer
  %device = util.global.load @own.device : !hal.device
  %commands = util.global.load @own.commands : !hal.command_buffer
  util.global.store %no_commands, @own.commands : !hal.command_buffer
  hal.command_buffer.finalize<%commands : !hal.command_buffer>
  %signal = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.execute<%device : !hal.device> affinity(%anywhere) wait(%no_fence)
    signal(%signal) commands(%commands) flags("None")
  util.call @own.await(%signal) : (!hal.fence) -> ()
  util.return
}

util.func private @own.flush() attributes {inlining_policy = #util.inline.never} {
  util.call @own.finish() : () -> ()
  util.call @own.begin() : () -> ()
  util.return
}

// Keeps the host from running far ahead of the device in a loop.
util.func private @own.pace() attributes {inlining_policy = #util.inline.never} {
  %most = arith.constant $MOST_COMMANDS : index
  %launches = util.global.load @own.launches : index
  %is_due = arith.cmpi sge, %launches, %most : index
  cf.cond_br %is_due, ^flush, ^done
^flush:
  util.call @own.flush() : () -> ()
  cf.br ^done
^done:
  util.return
}

// Each command waits for the one before.
util.func private @own.barrier() attributes {inlining_policy = #util.inline.never} {
  %c1 = arith.constant 1 : index
  %commands = util.global.load @own.commands : !hal.command_buffer
  hal.command_buffer.execution_barrier<%commands : !hal.command_buffer>
    source("Dispatch|Transfer|CommandRetire") target("CommandIssue|Dispatch|Transfer") flags("None")
  %before = util.global.load @own.launches : index
  %after = arith.addi %before, %c1 : index
  util.global.store %after, @own.launches : index
  util.return
}

util.func private @own.copy(%source: !hal.buffer, %from: index, %target: !hal.buffer, %to: index,
                            %size: index) attributes {inlining_policy = #util.inline.never} {
  %c0 = arith.constant 0 : index
  %is_due = arith.cmpi sgt, %size, %c0 : index
  cf.cond_br %is_due, ^copy, ^done
^copy:
  %commands = util.global.load @own.commands : !hal.command_buffer
  hal.command_buffer.copy_buffer<%commands : !hal.command_buffer>
    source(%source : !hal.buffer)[%from] target(%target : !hal.buffer)[%to] length(%size)
    flags("None")
  util.call @own.barrier() : () -> ()
  cf.br ^done
^done:
  util.return
}

// `size` is a multiple of four.
util.func private @own.clear(%target: !hal.buffer, %to: index, %size: index)
    attributes {inlining_policy = #util.inline.never} {
  %zero = arith.constant 0 : i32
  %commands = util.global.load @own.commands : !hal.command_buffer
  hal.command_buffer.fill_buffer<%commands : !hal.command_buffer>
    target(%target : !hal.buffer)[%to, %size] pattern(%zero : i32) flags("None")
  util.call @own.barrier() : () -> ()
  util.return
}

// A boolean or an int32, once all commands so far are done.
util.func private @own.read(%source: !hal.buffer, %from: index, %size: index) -> index
    attributes {inlining_policy = #util.inline.never} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %staging = util.global.load @own.staging : !hal.buffer
  hal.buffer.store<%staging : !hal.buffer>[%c0] value(%zero : i32)
  util.call @own.copy(%source, %from, %staging, %c0, %size)
    : (!hal.buffer, index, !hal.buffer, index, index) -> ()
  util.call @own.flush() : () -> ()
  %word = hal.buffer.load<%staging : !hal.buffer>[%c0] : i32
  %number = arith.index_cast %word : i32 to index
  util.return %number : index
}

// The columns and the rows of a grid, for so many workgroups of which a thread group has `each`.
util.func private @own.grid(%count: index, %each: index) -> (index, index)
    attributes {inlining_policy = #util.inline.never} {
  %width = arith.constant $GRID_WIDTH : index
  %groups = arith.ceildivsi %count, %each : index
  %columns = arith.minsi %groups, %width : index
  %rows = arith.ceildivsi %groups, %width : index
  util.return %columns, %rows : index, index
}
