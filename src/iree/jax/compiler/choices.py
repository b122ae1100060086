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
# Where there is no loop IR to ask: an element of an operation, and of a kernel that lowering wrote.
ELEMENT, ELEMENT_IN_A_KERNEL = 100, 1000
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
# A reduction's step waits so many instructions for the last, unless so many sums take turns.
LATENCY, ACCUMULATORS = 3, 4
# The instructions that combine the lanes of a vector, and that transpose a vector of a tile.
ACROSS_LANES, TRANSPOSING = 10, 5
# Elements up to this far apart are loaded as adjacent vectors, and then picked or interleaved.
LONGEST_SHUFFLED_STRIDE = 9
# In any other load of a kernel, elements up to this far apart are picked from one longer vector.
LONGEST_PICKED_STEP = 4
# An operand of up to so many bytes is copied to the stack, if another layout suits its kernel.
LARGEST_STAGED_OPERAND = 2**11
# A longer body is written once, and its last vector overlaps the one before or has a mask.
LONGEST_COPIED_BODY = 24
# The operations that unrolling short axes may come to.
MOST_UNROLLED_OPERATIONS = 400
# So many instructions take as long as a branch that was mispredicted.
COSTLY_CHOICE = 32

# Matmuls.

# The threads that a matmul's strips are cut for, whichever machine exports or runs the module.
MATMUL_THREADS = 2
# With fewer columns, most lanes would be idle.
FEWEST_MATMUL_COLUMNS = 4
# With so many columns, a copy of the left operand is a small part of the work.
MANY_MATMUL_COLUMNS = 256
# With so many rows, a tile that is half empty wastes under 1%.
MANY_MATMUL_ROWS = 400
# What moving one element of an operand costs, in multiplications of a vector.
ELEMENT_COPY, ELEMENT_TRANSPOSITION = 0.5, 2.0
# Reading an element from memory takes as long as multiplying it by this many rows.
ROWS_PER_READ = 32
# What one core reads with so many streams, beside one.
BANDWIDTH_OF_STREAMS = {1: 1, 2: 1.1, 3: 1.15, 4: 1.2}
# A right operand that spans no more elements stays in the cache as it is.
CACHED_OPERAND_ELEMENTS = 2**17
# All weights of a smaller module stay in the last-level cache.
CACHED_WEIGHT_BYTES = 2**23
# The elements of the left operand that one workgroup keeps in the second-level cache.
ROW_BLOCK_ELEMENTS, FEWEST_BLOCK_ROWS = 2**16, 64
# The multiplications, and the activations to quantise, that are worth a workgroup.
WORKGROUP_MULTIPLICATIONS, QUANTIZED_PER_WORKGROUP = 2**19, 2**14
# With more rows, a packed copy of the whole right operand is a small part of the work.
MOST_STAGED_ROWS = 256
# A staged strip is one workgroup, so more than a block of rows is staged only with so many strips.
FEWEST_STAGED_STRIPS = 16
# With fewer rows, the kernel packs one part at a time, which stays in the first-level cache.
STAGED_PART_BYTES = 2**14
# How far ahead of a stream of weights the kernel prefetches into the second-level cache.
PREFETCHED_BYTES_AHEAD = 2048
# A step that reads so many cache lines outruns the prefetcher of the first-level cache.
MANY_LINES_PER_STEP, PREFETCHED_LINES_AHEAD = 4, 8
# LLVM reorders a longer run of plain integer additions, and then runs out of registers. On a Zen 3,
# four steps take 7% longer than two, and up to 30% longer for one row of int4.
UNROLLED_INTEGER_STEPS = 2
# The elementwise operations after a matmul that its kernel takes over.
MOST_EPILOGUE_OPERATIONS = 192
# So many vectors at once hide the latency of those operations.
EPILOGUE_VECTORS = 2
# So many weights are packed or quantised at a time, within the second-level cache.
WEIGHTS_PACKED_AT_ONCE = 2**16
# A matmul with longer sums is cut into blocks of terms, which threads can share.
LONGEST_UNSHARED_SUM, TERMS_OF_A_SHARE = 2**16, 2**12
# With more terms, a strip leaves the second-level cache, so the sum is cut into parts.
LONGEST_CACHED_SUM, TERMS_OF_A_PART = 2**11, 2**10
# Each part has a result to write and read again, which must be small beside the operands.
LARGEST_MATMUL_IN_PARTS = 2**19
# With fewer outputs in a convolution's group, vectors had better run across the groups.
FEWEST_GROUP_OUTPUTS = 4

# Weights that matmuls read in two ways.

# One of fewer bytes is stored in both, which saves compiling a kernel that repacks it at load.
SMALLEST_REPACKED_WEIGHT = 2**16

# Convolutions in integers.

# Each place's channels are padded to whole groups. If they fill less, floats are as fast on AVX2.
LEAST_FILLED_GROUPS = 0.75

# Convolutions with a dilated input.

# Each run of phases is a kernel to compile. An axis that would make more keeps its inserted zeros.
MOST_PHASE_RUNS = 16
# Up to so many phases of a grouped convolution are each a convolution of their own.
MOST_PHASES_APART = 8
# In a longer output, one more period costs under an eighth, and may save half of the kernels.
FEW_PERIODS = 8

# Attention.

# With fewer queries, vectors lie across keys rather than across queries.
MANY_QUERIES = 8
# With fewer keys and few queries, the work is too little for a kernel of its own.
FEWEST_KEYS = 64
# The longest chain of operations from the first matmul to the softmax, and their number in all.
LONGEST_SCORE_CHAIN, MOST_SCORE_OPERATIONS = 64, 128
# The widest vector in which the kernel copies a query to its stack.
QUERY_ELEMENTS_AT_ONCE = 8

# Chains of matmuls with work along the rows between them.

# A smaller matrix stays in the caches, so computing it twice does not pay. At this size a chain
# makes causal attention's gradient 1.5 times as fast. Without a mask, it needs twice the size.
SMALLEST_CHAIN = 2**19
# With fewer rows or columns, most of a tile would be idle.
SHORTEST_CHAIN_AXIS = 16
# A block of a wider operand does not stay in the first-level cache.
WIDEST_CHAIN_OPERAND = 256
# The vectors of rows, and the columns, that the kernel takes through its matmuls at once.
CHAIN_BLOCK_VECTORS, CHAIN_CHUNK = 2, 64
# This bounds the scratch memory.
MOST_CHAIN_WORKGROUPS = 32
# A loop over blocks of rows aims at so many elements in a block.
CHAIN_BLOCK_ELEMENTS = 2**20
# With fewer rows, a block spends its time adding to the sums over all rows.
FEWEST_CHAIN_BLOCK_ROWS = 256
# A loop that computes its matrix twice is slower than one that is stored, up to this size.
SMALLEST_RECOMPUTED_MATRIX = 2**25
# The longest path through a chain, and the operations that may wait for a chain's last result.
DEEPEST_CHAIN, MOST_DELAYED_OPERATIONS = 100, 256

# What a gradient computes again.

# The operations that a matmul's epilogue may repeat, in place of loading their results.
MOST_RECOMPUTED_OPERATIONS = 32
# An array that waits for the backward pass shares the caches with about so many of its size.
WAITING_ARRAYS = 16

# Scans.

# A total with fewer elements stays in the first-level cache, so adding to it costs little.
SMALLEST_DEFERRED_SUM = 2**11
# How many times the size of its other operand a deferred matmul may stack. An LSTM needs 4.
MOST_STACK_GROWTH = 8
# A stacked output is computed again if it lies so few additions or products from the others.
DEEPEST_RESIDUAL = 2
# Filling fewer bytes takes under a microsecond.
SMALLEST_UNSET_STACK = 2**16

# Fourier transforms.

# A vector of lines takes this long for each point and each halving of its length. Its copies count
# as more such steps, and so does each term of a large radix. On Zen 5, 256 points take 3 µs, and
# 2 x 149 points take 15 µs.
FFT_STEP, FFT_STEPS_OF_COPIES, FFT_STEPS_OF_TERM = 400, 20, 0.7
# A workgroup runs several short tasks in the same scratch memory, which then stays in the cache.
FFT_WORKGROUP = 8 * MICROSECOND
# This bounds the scratch memory.
MOST_FFT_WORKGROUPS = 128
# So do these bytes, since a workgroup's scratch memory is in no cache when it begins. With 16 MB
# of it, 1,024 x 1,024 points took a quarter longer.
FFT_SCRATCH = 2**21
# In a matrix of so many bytes, the kernel prefetches so many rows ahead, which saves about a tenth.
SMALLEST_PREFETCHED_FFT, FFT_ROWS_PREFETCHED = 2**22, 16
# Where rows lie a multiple of the first apart, a task takes a run of up to the second from each,
# within the third of scratch memory. All are bytes. With single vectors, a transform of 64x64x64
# spent 260 µs on its first axis, and 90 µs on its second.
CLASHING_STRIDE, LONGEST_FFT_RUN, MOST_FFT_RUN_SCRATCH = 2**11, 2**9, 2**18
# A larger table of a transform's `turns` is a product of two, which keeps the module small.
LARGEST_WHOLE_FFT_TABLE = 2**10
# With so many points in all, long real lines are transformed as complex ones of half their length.
FEWEST_HALVED_POINTS = 2**14
# Up to here, a butterfly of quadratic time is faster than Bluestein's method and as accurate.
LARGEST_FFT_RADIX = 251

# Sorts.

# A vector of words takes this long for each halving of its row.
SORT_STEP = 2500
# Up to so many elements in all, the scalar merge sort takes under 1 µs, and compiles faster.
MOST_SORTED_AS_SCALARS = 64
# A network sorts a row of up to the first length whole, and a longer one in runs of the second.
LONGEST_NETWORK, SORTED_RUN = 512, 256
# A merge takes so many vectors at a time, which hides the latency of finding where it goes on.
MERGED_VECTORS = 8
# A merge of blocks prefetches so many such steps ahead, which saves a tenth of a long sort.
MERGES_PREFETCHED = 4
# The bytes of a block that one workgroup sorts. It and its copy stay in the second-level cache.
LARGEST_SORTED_BLOCK = 2**18
# A row of dynamic length is cut in half at most so often. Each cut is a launch, even if it is idle.
MOST_DYNAMIC_CUTS = 5
# This bounds the scratch memory of short rows.
MOST_SORT_WORKGROUPS = 64
# In `top_k`, an element's way into the sorted list of the largest, and its step past another.
INSERTION, INSERTION_STEP = 40 * NANOSECOND, NANOSECOND
# With a longer list, a sort is about as fast as insertions are on their worst input.
MOST_INSERTED = 128
# A `top_k` that takes less in all gets no faster method, since that would take longer to compile.
SHORTEST_TUNED_TOP_K = 20 * MICROSECOND
# The extremes of shorter groups take about as long to find as the sort that they would save.
SHORTEST_TOP_K_GROUP = 8

# Long scatters.

# From so many updated elements on, threads scatter into copies of the result. On two cores, a
# million scalars then take three quarters of the time.
FEWEST_SHARED_UPDATES = 2**18
# A copy needs so many updates for each of its elements. With 10, the copies took up the gain.
UPDATES_PER_COPIED_ELEMENT = 32

# Decompositions and triangular solves.

# The columns of a panel: whole cache lines, and whole tiles. With 1,000 rows of float64, it takes
# a third of a second-level cache of 1 MB.
PANEL_COLUMNS = 48
# Up to this size, a matrix is factored whole. There, panels would save 8 µs of about 50, and take
# 0.3 s longer to compile.
LARGEST_FACTORED_WHOLE = 2 * PANEL_COLUMNS
# Up to so many rows and multiplications, a solve has no panels. With 96 rows and 32 columns, it
# takes about 10 µs either way, and panels take 0.2 s longer to compile.
MOST_PLAIN_SOLVE_ROWS, MOST_PLAIN_SOLVE_PRODUCTS = 96, 2**18
# Up to this size, eigenvalues and singular values come from QR sweeps. At 72, divide and conquer
# takes 0.12 ms for their 0.29 ms, and 0.7 s longer to compile.
LARGEST_SWEPT = 64
# QR factors are found in blocks from so many reflections on, and above so many elements. With
# 20,000 rows, blocks are a third as fast for 16 columns, and 1.2 times as fast for 40.
FEWEST_BLOCKED_REFLECTIONS, MOST_UNBLOCKED_QR_ELEMENTS = 40, 96**2
# From so many times more rows than columns on, an SVD begins with a QR factorization, which does
# in matmuls what the reduction would do with a pass for each column.
TALL_RATIO = 1.5
# Two workgroups share a reduction from twice so many bytes on, which then stay in their caches.
# Each adds up the partial products of all, so their number grows with the root of the bytes.
REDUCED_BYTES_PER_WORKGROUP, MOST_REDUCING_WORKGROUPS = 2**18, 8

# Sparse matrices.

# An entry times one cache line of the dense operand.
SPARSE_LINE = 500
# The cache lines of a result's row that are summed at once. They take half of AVX's or NEON's
# registers.
SPARSE_SUM_LINES = 4
# The rows of a workgroup, where sizes do not say how long they take.
DYNAMIC_SPARSE_ROWS = 128
# Up to so many bytes in a row of the result, threads add unsorted entries into copies of it.
WIDEST_PARTIAL_ROW = 32
# A copy needs so many entries for each of its rows, and so many in all, to repay its sum.
ENTRIES_PER_PARTIAL_ROW, FEWEST_ENTRIES_OF_A_PART, MOST_SPARSE_PARTS = 3, 2**13, 16
# From so many bytes in a row and in the result, the entries are first sorted into rows, at 3 ns
# each. For 10,000 rows of 20 entries, that gains a third at 64 columns, and nothing at 17.
NARROWEST_SORTED_ROW, SMALLEST_SORTED_RESULT = 128, 2**20
# The gradient of a sparse matrix's values has a kernel of its own if its sums are longer.
LONGEST_UNSAMPLED_SUM = 15
# What a front of a sparse solve costs, and each element that it hands on, in multiplications.
FRONT_COST, HANDED_ON_COST = 1000, 10

# Constants that are computed when the module is loaded.

# How many more bytes such a constant may take than the weights that it comes from.
MOST_HOISTED_GROWTH = 2**20
# Beyond this, reading a constant takes longer than a few plain operations that make it.
MOST_CHEAP_GROWTH = 2**16
# The kernel that uses a constant of so few elements had better compute it than bind it.
LARGEST_RECOMPUTED_CONSTANT = 64
# So few integers may be sizes, which the host would have to read back.
LONGEST_LIST_OF_SIZES = 16
# Nothing can stop the loading of a module, so a longer loop is left to each call.
LONGEST_AT_LOAD = 10**6 * MICROSECOND

# The length of the code.

# A function stays a subroutine with so many calls and operations, if that saves so many of those.
FEWEST_SUBROUTINE_CALLS, SHORTEST_SUBROUTINE, FEWEST_SAVED_OPERATIONS = 3, 30, 400
# Up to here, neither a copy of a subroutine's operand nor work on a constant one costs much.
SMALL_OPERAND_ELEMENTS = 2**8
# How many statements the second and later copies of one callee may add to a function. LLVM takes
# about 0.1 ms for each. On a Zen 5, 24 sines of vectors in a row, or 100 of scalars, ran as fast
# when shared. But a call spills every vector in use, so a few copies are still inlined.
MOST_INLINED_STATEMENTS = 600
# After so many views in a row the array is stored, since a kernel's index grows with each one.
LONGEST_VIEW_CHAIN = 24

# The plan and its runner.

# Copying fewer bytes costs no more than the copy into a result that a swap may make necessary.
SMALLEST_SWAPPED = 2**10
# A result up to this size takes its donated argument's memory even if it must be copied there.
LARGEST_COPIED_BACK = 2**17
# The time of a byte in a copy or a fill with zeros, and the bytes that are worth a workgroup.
MOVED_BYTE, BYTES_MOVED_PER_WORKGROUP = 25, 2**16
# The allocator clears a block, which for one this small is faster than asking the device's pool.
SMALLEST_POOLED = 2**16
# A helper thread looks for work this often before it leaves, which takes about half a millisecond.
# Calling it back takes a twentieth of that.
HELPER_PATIENCE = 2**15
# A thread takes one of so many parts of what is left of a share. That needs few atomic operations,
# and the threads still end together.
PARTS_OF_A_SHARE = 4

# GPUs. None of these was measured on hardware. They follow from the limits that Vulkan promises,
# and from what GPUs have in common.

# The threads of a group, which are as many as Vulkan promises, and those that read memory together.
GPU_THREADS, GPU_WARP = 128, 32
# A large GPU is busy with so many threads.
GPU_BUSY_THREADS = 2**16
# A thread that shares a reduction takes at least so many terms.
GPU_FEWEST_TERMS = 4
# A longer reduction is done in parts. That also bounds the steps of a thread, of which Mesa's
# software device allows only 65,535.
GPU_MOST_TERMS = 2**13
# A tile of a matmul has so many threads along a row, each with a square of results of this side,
# and takes so many terms at a time. In float64 it fits the 16 KB that Vulkan promises.
GPU_TILE_THREADS, GPU_RESULTS_PER_SIDE, GPU_TILE_DEPTH = 16, 4, 16
# With fewer rows, columns or terms, most of a tile would be padding.
GPU_SHORTEST_TILED_SIDE = 8
# CUDA, HIP and Metal bind no more arrays to a launch. Fusion leaves room for partial totals.
GPU_MOST_ARRAYS, GPU_MOST_FUSED_ARRAYS = 16, 12
# One thread takes a running total or a scatter of up to so many steps, and a matrix of this side.
GPU_LONGEST_SERIAL, GPU_LARGEST_SERIAL_MATRIX = 128, 12
# A loop's commands are submitted once there are so many, which is also when it can be stopped.
GPU_MOST_COMMANDS = 1024
