/* ---- Running a kernel ---- */

enum { mostBindings = 64 };

typedef struct {
  Grid grid;
  Kernel *kernel;
  Buffer local_memory;
  volatile bool has_failed;
} Work;

static int findKernels(Model *m) {
  const Library *library = m->level->query(abiVersion, &environment);
  if (!library || library->import_count)
    return FAIL(m, @NAME@_ERROR_INTERNAL, "The kernels have an unknown ABI.");
  const Exports *exports = m->exports = &library->exports;
  const char *const *names = m->level->kernels;
  for (int k = 0; names[k]; k++) {
    uint32_t i = 0;
    while (i < exports->count && strcmp(exports->names[i], names[k])) i++;
    if (i == exports->count)
      return FAIL(m, @NAME@_ERROR_INTERNAL, "There is no kernel ", names[k], ".");
    m->ordinals[k] = i;
    TRY(grow(m, &m->local_memory, exports->attributes[i].local_memory_pages * localMemoryPage));
  }
  return 0;
}

static void runWorkgroup(Work *work, uint32_t x, uint32_t y, uint16_t z) {
  Workgroup group = {x, y, z, 0, 0, work->local_memory.data, (uint32_t)work->local_memory.size};
  if (work->kernel(&environment, &work->grid, &group)) work->has_failed = true;
}

static void runTask(void *argument, size_t i) {
  Work *work = argument;
  size_t row = i / work->grid.count_x;
  FloatMode threads_mode = swapFloatMode(kernelsMode);
  runWorkgroup(work, (uint32_t)(i % work->grid.count_x), (uint32_t)(row % work->grid.count_y),
               (uint16_t)(row / work->grid.count_y));
  swapFloatMode(threads_mode);
}

static void runGrid(Model *m, Work *work) {
  const Grid *grid = &work->grid;
  size_t count = (size_t)grid->count_x * grid->count_y * grid->count_z;
  /* There is only one local memory. */
  if (m->parallel_for && count > 1 && !work->local_memory.size) {
    swapFloatMode(m->callers_mode);
    m->parallel_for(m->context, runTask, work, count);
    swapFloatMode(kernelsMode);
    return;
  }
  for (uint16_t z = 0; z < grid->count_z; z++)
    for (uint32_t y = 0; y < grid->count_y; y++)
      for (uint32_t x = 0; x < grid->count_x; x++) runWorkgroup(work, x, y, z);
}

HELPER int dispatch(Model *m, int kernel, int64_t x, int64_t y, int64_t z,
                    const uint32_t *constants, size_t constant_count, const Range *ranges,
                    size_t count) {
  const Attributes *needs = &m->exports->attributes[m->ordinals[kernel]];
  const char *name = m->level->kernels[kernel];
  if (constant_count != needs->constant_count || count != needs->binding_count ||
      count > mostBindings)
    return FAIL(m, @NAME@_ERROR_INTERNAL, name, " has other parameters.");
  if ((uint64_t)x > UINT32_MAX || (uint64_t)y > UINT32_MAX || (uint64_t)z > UINT16_MAX)
    return FAIL(m, @NAME@_ERROR_ARGUMENT, "A size is too large for the kernel ", name, ".");
  void *bindings[mostBindings];
  size_t lengths[mostBindings];
  for (size_t i = 0; i < count; i++) {
    TRY(check(m, ranges[i]));
    bindings[i] = start(ranges[i]);
    lengths[i] = (size_t)ranges[i].length;
  }
  Work work = {
      .grid = {needs->size_x, needs->size_y, needs->size_z, needs->constant_count, (uint32_t)x,
               (uint32_t)y, (uint16_t)z, 1, needs->binding_count, constants, bindings, lengths},
      .kernel = m->exports->kernels[m->ordinals[kernel]],
      .local_memory = {m->local_memory.buffer.data, needs->local_memory_pages * localMemoryPage},
  };
  runGrid(m, &work);
  if (!work.has_failed) return 0;
  return FAIL(m, @NAME@_ERROR_INTERNAL, "The kernel ", name, " failed.");
}
