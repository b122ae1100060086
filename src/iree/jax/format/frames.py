"""The frame: the 64-bit words through which a CPU module's host code, its runner and we talk.

Words that different threads write lie on different cache lines, of eight words each.
"""

# The reflection attribute of `stops.FLAGS_FUNCTION`, if that returns a frame. It lists the kernels.
ATTRIBUTE = "iree_jax.kernels"
# A function of modules with a frame. It takes a device without workers, for its short calls.
LEND_FUNCTION = "iree_jax$lend_device"
WORD = 8

# Its first byte is set to stop a call.
STOP = 0
# Where the runner goes on, and why it has returned.
COUNTER, STATUS = 1, 2
# How many threads may join a run.
TEAM = 3
# Always 0, and the frame's own address.
ZERO, ADDRESS = 4, 5
# While it is set, the runner keeps `PROFILE`, and leaves the time in `CLOCK` when it returns.
IS_PROFILING, CLOCK = 6, 7
# How many threads have joined, and whether one has left for want of work.
ARRIVALS, HAS_LEFT = 8, 9
# The latest shared launch, or a negative number once the run is over, and that launch's kernel.
GATE, KERNEL = 16, 17
# How many workgroups the run has shared so far.
LAUNCHED = 24
# The number of the first of the words that hold an instruction's operands.
OPERANDS = 32
# Likewise for the profile, which has two words for each kernel: its launches, and their ticks.
PROFILE = 33
# Whether a call was stopped while it updated the state in place.
IS_STATE_LOST = 34
# A cache line for each thread: how much of its share is taken, and how many workgroups it has run.
SHARES, MOST_SHARES = 40, 64
# The address of the instructions. The registers follow it.
PROGRAM = SHARES + 8 * MOST_SHARES
