"""Every threshold by which the compiler chooses between two right ways, for the sake of speed.

Times are picoseconds on one core. They were measured on a Zen 5, and need only be right within a
factor of about two. None depends on the machine that exports.
"""

NANOSECOND = 10**3
MICROSECOND = 10**6

# The cost model.

# An instruction on scalars or on a vector, at two in a cycle.
INSTRUCTION = 125
# The 32-bit lanes that estimates count on. It lies between NEON's and AVX-512's.
LANES = 8
# What a division or a root counts as. A longer function counts as its formula.
DIVISION = 6
# A byte of an array up to each size: one that stays in the first, second or third level of cache.
BYTE_TIMES = (2**15, 3), (2**19, 10), (2**24, 25)
BYTE_FROM_MEMORY = 60
# One element of a vector whose elements lie apart.
GATHERED_ELEMENT = 2 * INSTRUCTION
# What any stored array costs: its loop, and the wait for its stores.
STEP = 2 * NANOSECOND
# A multiplication in the matmul kernel, and an element of its operands, which are seldom near.
MULTIPLICATION, STREAMED_ELEMENT = 20, 150
# The iterations of a loop whose end depends on its data.
GUESSED_ITERATIONS = 16

# Fusion.

# A reduction of so few terms is written out, so that it is fused like elementwise work.
MOST_UNROLLED_TERMS = 4
# So few elements make no vector. Such an axis is unrolled, and vectors lie along another.
SHORT_AXIS = 4
# LLVM's time grows faster than the length of a loop's body, and that of a function.
MOST_NEST_OPERATIONS, MOST_RUN_OPERATIONS, MOST_LOOP_OPERATIONS = 400, 1000, 20_000
# What the call of a kernel counts as among those.
CALL_OPERATIONS = 10
# The operations that computing an array at several places may add to the code.
MOST_REPEATED_OPERATIONS = 128
# An array of so few operations is taken to be computed wherever it is read.
CHEAP_OPERATIONS = 4
# A CPU prefetches only so many arrays at once.
MOST_STREAMS = 26
# Each divides an index, unless its axis can be split.
MOST_DIVISIONS = 4
# Windows of one shape share a nest, up to so many.
MOST_WINDOWS = 16
# A nest that reads a concatenation or a pad is cut into parts, each with a copy of its code.
MOST_PARTS, MOST_CUT_OPERATIONS = 5, 64
# Copying an array of up to so many bytes costs no more than a step, and LLVM keeps it in registers.
SMALL_BYTES = 256
# The elements of a table up to this size become constants where their place is known.
LARGEST_KNOWN_TABLE = 256
# So many integers that follow from constants are computed while compiling.
LARGEST_FOLDED = 16
# Equal elements of up to so many bytes are stored in the module, which saves a kernel.
LARGEST_FILLED_TABLE = 2**12
# State of this size is updated in place, which halves the memory that passes through the caches.
SMALLEST_UPDATED_STATE = 2**14
# Shorter statements share a kernel, since compiling one takes 10 ms and they need no threads.
LONGEST_JOINED = 10 * MICROSECOND
# A shorter call joins the small work around it. A longer one shares its code with equal calls.
LONGEST_JOINED_CALL = 2 * MICROSECOND

# In a loop with shorter iterations, attention is left to kernels that can join the loop's own.
SHORTEST_ATTENTION_LOOP = 200 * MICROSECOND

# Threads.

# The work of a workgroup. Claiming one costs under a hundredth of this.
WORKGROUP = 3 * MICROSECOND
# Sharing a launch takes up to 0.7 µs once the workers are awake.
WORTH_SHARING = 4 * MICROSECOND
# A loop with no longer step gains nothing from threads, since its arrays move between their caches.
WORTH_A_TEAM = 10 * MICROSECOND
# What it costs to wake the workers and wait for them, twice over: two of them save half at best.
WORTH_WAKING = 200 * MICROSECOND
# The workgroups that a batch is cut into, if it has enough items.
FEWEST_WORKGROUPS = 8
# With fewer vectors of items, a loop's threads would have too little to do.
FEWEST_VECTORS_OF_ITEMS = 4
# A loop that is sure to end sooner does not watch for Ctrl-C.
LONGEST_UNSTOPPABLE = 20_000 * MICROSECOND

# The schedule of a nest.

# A worker's stack is small. Part of it is kept for the tiles of transposes.
STACK_BYTES, TILE_BYTES = 30 * 2**10, 6 * 2**10
# The small arrays of a kernel that get memory to themselves, so that they can stay in registers.
REGISTER_BYTES = 12 * 2**10
# What a strip of items computes on the way stays in the first-level cache.
STRIP_BYTES = 20 * 2**10
# An item that needs more stays in no near cache, and has only one thread.
LARGEST_ITEM = 2**19
# The vectors of items that a loop runs to their end together. More would wait for the slowest.
DIVERGENT_VECTORS = 2
# So many sums at once hide the latency of a step.
ACCUMULATORS = 4
# The instructions that combine the lanes of a vector, and that transpose a vector of a tile.
ACROSS_LANES, TRANSPOSING = 10, 5
# Elements up to this far apart are loaded as adjacent vectors, and then picked or interleaved.
LONGEST_SHUFFLED_STRIDE = 9
# A longer body is written once, and its last vector overlaps the one before or has a mask.
LONGEST_COPIED_BODY = 24
# The operations that unrolling short axes may come to.
MOST_UNROLLED_OPERATIONS = 400
# So many instructions take as long as a branch that was mispredicted.
COSTLY_CHOICE = 32
