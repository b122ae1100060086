// How the runner's threads share a launch. Each has a range of the workgroups, so that it finds
// its part of the last launch's results in its own cache, and then takes from the others' ranges.
//
// The gate has the launch's number in its upper half, and the count of its workgroups in the lower.
// A share has the number of its last launch in the same way, and how much of it was taken. So the
// leader starts a launch with one store, and a helper that comes late can take nothing by mistake.

// True for the leader. A helper returns once the run is over, or has had no work for a while.
llvm.func internal @arrive(%frame: !llvm.ptr) -> i1 {
  %0 = arith.constant 0 : i64
  %1 = arith.constant 1 : i64
  %patience = arith.constant $PATIENCE : i64
  %team_at = llvm.getelementptr %frame[$TEAM] : $WORDS
  %arrivals_at = llvm.getelementptr %frame[$ARRIVALS] : $WORDS
  %has_left_at = llvm.getelementptr %frame[$HAS_LEFT] : $WORDS
  %gate_at = llvm.getelementptr %frame[$GATE] : $WORDS
  %launched_at = llvm.getelementptr %frame[$LAUNCHED] : $WORDS
  %shares = llvm.getelementptr %frame[$SHARES] : $WORDS
  %team = llvm.load %team_at : !llvm.ptr -> i64
  %me = llvm.atomicrmw add %arrivals_at, %1 monotonic : !llvm.ptr, i64
  %leads = arith.cmpi eq, %me, %0 : i64
  cf.cond_br %leads, ^prepare, ^join

^prepare:
  llvm.store %0, %launched_at : i64, !llvm.ptr
  scf.for %i = %0 to %team step %1 : i64 {
    %share_at = llvm.getelementptr %shares[%i] : $LINES
    %done_at = llvm.getelementptr %share_at[1] : $WORDS
    llvm.store %0, %share_at : i64, !llvm.ptr
    llvm.store %0, %done_at : i64, !llvm.ptr
  }
  cf.br ^end

^join:
  // A worker that has left may be given another workgroup.
  %has_left = llvm.load %has_left_at atomic monotonic <alignment = 8> : !llvm.ptr -> i64
  %is_idle = arith.cmpi ne, %has_left, %0 : i64
  %is_spare = arith.cmpi sge, %me, %team : i64
  %does_not_help = arith.ori %is_idle, %is_spare : i1
  cf.cond_br %does_not_help, ^end, ^watch(%0, %0 : i64, i64)

^watch(%seen: i64, %waits: i64):
  %gate = llvm.load %gate_at atomic acquire <alignment = 8> : !llvm.ptr -> i64
  %is_over = arith.cmpi slt, %gate, %0 : i64
  cf.cond_br %is_over, ^end, ^look

^look:
  %is_new = arith.cmpi ne, %gate, %seen : i64
  cf.cond_br %is_new, ^help, ^wait

^help:
  llvm.call @work(%frame, %me, %gate) : (!llvm.ptr, i64, i64) -> ()
  cf.br ^watch(%gate, %0 : i64, i64)

^wait:
  $PAUSE
  %more_waits = arith.addi %waits, %1 : i64
  %is_patient = arith.cmpi slt, %more_waits, %patience : i64
  cf.cond_br %is_patient, ^watch(%seen, %more_waits : i64, i64), ^leave

^leave:
  llvm.store %1, %has_left_at atomic monotonic <alignment = 8> : i64, !llvm.ptr
  cf.br ^end

^end:
  llvm.return %leads : i1
}

llvm.func internal @dismiss(%frame: !llvm.ptr) {
  %over = arith.constant -1 : i64
  %gate_at = llvm.getelementptr %frame[$GATE] : $WORDS
  llvm.store %over, %gate_at atomic release <alignment = 8> : i64, !llvm.ptr
  llvm.return
}

llvm.func internal @share(%frame: !llvm.ptr, %kernel: !llvm.ptr, %count: i64, %arguments: !llvm.ptr) -> i1 {
  %0 = arith.constant 0 : i64
  %1 = arith.constant 1 : i64
  %true = arith.constant true
  %false = arith.constant false
  %team_at = llvm.getelementptr %frame[$TEAM] : $WORDS
  %has_left_at = llvm.getelementptr %frame[$HAS_LEFT] : $WORDS
  %gate_at = llvm.getelementptr %frame[$GATE] : $WORDS
  %kernel_at = llvm.getelementptr %frame[$KERNEL] : $WORDS
  %launched_at = llvm.getelementptr %frame[$LAUNCHED] : $WORDS
  %shares = llvm.getelementptr %frame[$SHARES] : $WORDS
  %team = llvm.load %team_at : !llvm.ptr -> i64
  %useful = arith.minsi %team, %count : i64
  %is_shared = arith.cmpi sgt, %useful, %1 : i64
  cf.cond_br %is_shared, ^count_helpers, ^alone

^alone:
  llvm.call @run_range(%kernel, %arguments, %0, %count) : (!llvm.ptr, !llvm.ptr, i64, i64) -> ()
  llvm.return %true : i1

^count_helpers:
  %has_left = llvm.load %has_left_at atomic monotonic <alignment = 8> : !llvm.ptr -> i64
  %lacks_helpers = arith.cmpi ne, %has_left, %0 : i64
  %lower_half = arith.constant 0xFFFFFFFF : i64
  %last = llvm.load %gate_at atomic monotonic <alignment = 8> : !llvm.ptr -> i64
  %filled = arith.ori %last, %lower_half : i64
  %number = arith.addi %filled, %1 : i64
  // A new run numbers its launches afresh.
  %lacks_numbers = arith.cmpi slt, %number, %0 : i64
  %must_restart = arith.ori %lacks_helpers, %lacks_numbers : i1
  cf.cond_br %must_restart, ^give_up, ^open

^give_up:
  llvm.return %false : i1

^open:
  %gate = arith.ori %number, %count : i64
  llvm.store %kernel, %kernel_at atomic monotonic <alignment = 8> : !llvm.ptr, !llvm.ptr
  llvm.store %gate, %gate_at atomic release <alignment = 8> : i64, !llvm.ptr
  %earlier = llvm.load %launched_at : !llvm.ptr -> i64
  %launched = arith.addi %earlier, %count : i64
  llvm.store %launched, %launched_at : i64, !llvm.ptr
  llvm.call @work(%frame, %0, %gate) : (!llvm.ptr, i64, i64) -> ()
  cf.br ^await

^await:
  %finished = scf.for %i = %0 to %team step %1 iter_args(%sum = %0) -> i64 : i64 {
    %share_at = llvm.getelementptr %shares[%i] : $LINES
    %done_at = llvm.getelementptr %share_at[1] : $WORDS
    %done = llvm.load %done_at atomic acquire <alignment = 8> : !llvm.ptr -> i64
    %more = arith.addi %sum, %done : i64
    scf.yield %more : i64
  }
  %is_done = arith.cmpi eq, %finished, %launched : i64
  cf.cond_br %is_done, ^done, ^wait

^wait:
  $PAUSE
  cf.br ^await

^done:
  llvm.return %true : i1
}

// Returns once every workgroup of the launch that `gate` stands for is taken.
llvm.func internal @work(%frame: !llvm.ptr, %me: i64, %gate: i64) attributes {no_inline} {
  %0 = arith.constant 0 : i64
  %1 = arith.constant 1 : i64
  %lower_half = arith.constant 0xFFFFFFFF : i64
  %count = arith.andi %gate, %lower_half : i64
  %number = arith.subi %gate, %count : i64
  %team_at = llvm.getelementptr %frame[$TEAM] : $WORDS
  %kernel_at = llvm.getelementptr %frame[$KERNEL] : $WORDS
  %shares = llvm.getelementptr %frame[$SHARES] : $WORDS
  %mine = llvm.getelementptr %shares[%me] : $LINES
  %done_at = llvm.getelementptr %mine[1] : $WORDS
  %team = llvm.load %team_at : !llvm.ptr -> i64
  %kernel = llvm.load %kernel_at atomic monotonic <alignment = 8> : !llvm.ptr -> !llvm.ptr
  %operands = llvm.call @operands_of(%frame) : (!llvm.ptr) -> !llvm.ptr
  %arguments = llvm.getelementptr %operands[2] : $WORDS
  // This fetches their cache line while the share's is on its way.
  %fetched = llvm.load volatile %arguments : !llvm.ptr -> i64
  scf.for %i = %0 to %team step %1 : i64 {
    %turn = arith.addi %me, %i : i64
    %owner = arith.remui %turn, %team : i64
    %before = arith.muli %count, %owner : i64
    %after = arith.addi %before, %count : i64
    %first = arith.divui %before, %team : i64
    %end = arith.divui %after, %team : i64
    %share_at = llvm.getelementptr %shares[%owner] : $LINES
    %ran = llvm.call @drain(%share_at, %number, %first, %end, %kernel, %arguments)
      : (!llvm.ptr, i64, i64, i64, !llvm.ptr, !llvm.ptr) -> i64
    %has_run = arith.cmpi ne, %ran, %0 : i64
    scf.if %has_run {
      %done = llvm.load %done_at atomic monotonic <alignment = 8> : !llvm.ptr -> i64
      %more = arith.addi %done, %ran : i64
      llvm.store %more, %done_at atomic release <alignment = 8> : i64, !llvm.ptr
    }
  }
  llvm.return
}

// Runs what it can take of a share, which is the workgroups from `first` to `end`, and counts them.
llvm.func internal @drain(%share_at: !llvm.ptr, %number: i64, %first: i64, %end: i64,
                          %kernel: !llvm.ptr, %arguments: !llvm.ptr) -> i64 {
  %0 = arith.constant 0 : i64
  %1 = arith.constant 1 : i64
  %parts = arith.constant $PARTS : i64
  %length = arith.subi %end, %first : i64
  %full = arith.addi %number, %length : i64
  cf.br ^look(%0 : i64)

^look(%ran: i64):
  %share = llvm.load %share_at atomic monotonic <alignment = 8> : !llvm.ptr -> i64
  %taken = arith.maxsi %share, %number : i64
  %left = arith.subi %full, %taken : i64
  %is_left = arith.cmpi sgt, %left, %0 : i64
  cf.cond_br %is_left, ^take, ^end

^take:
  %part = arith.divui %left, %parts : i64
  %chunk = arith.maxui %part, %1 : i64
  %wanted = arith.addi %taken, %chunk : i64
  %outcome = llvm.cmpxchg %share_at, %share, %wanted monotonic monotonic : !llvm.ptr, i64
  %is_mine = llvm.extractvalue %outcome[1] : !llvm.struct<(i64, i1)>
  cf.cond_br %is_mine, ^run, ^look(%ran : i64)

^run:
  %start = arith.subi %end, %left : i64
  %stop = arith.addi %start, %chunk : i64
  llvm.call @run_range(%kernel, %arguments, %start, %stop) : (!llvm.ptr, !llvm.ptr, i64, i64) -> ()
  %more = arith.addi %ran, %chunk : i64
  cf.br ^look(%more : i64)

^end:
  llvm.return %ran : i64
}
