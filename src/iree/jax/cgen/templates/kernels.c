/* ---- Kernels ---- */

typedef union {
  const void *address;
  int64_t size;
} Word;

typedef void Kernel(const Word *arguments, uint32_t workgroup);

/* Each name ends in a digest of all the kernels, so those of another export do not link. */
@kernels@
typedef struct {
  Kernel *kernel;
  const Word *arguments;
} Work;

static void runTask(void *argument, size_t workgroup) {
  const Work *work = argument;
  FloatMode threads_mode = swapFloatMode(kernelsMode);
  work->kernel(work->arguments, (uint32_t)workgroup);
  swapFloatMode(threads_mode);
}

HELPER void launch(Model *m, Kernel *kernel, int64_t workgroups, const Word *arguments) {
  if (m->hooks.parallel_for && workgroups > 1) {
    swapFloatMode(m->callers_mode);
    Work work = {kernel, arguments};
    m->hooks.parallel_for(m->hooks.parallel_for_context, runTask, &work, (size_t)workgroups);
    swapFloatMode(kernelsMode);
    return;
  }
  for (int64_t i = 0; i < workgroups; i++) kernel(arguments, (uint32_t)i);
}

/* The block lets all launches keep their arguments in the same part of the stack. */
#define LAUNCH(m, kernel, workgroups, ...)    \
  do {                                        \
    const Word arguments[] = {__VA_ARGS__};   \
    launch(m, kernel, workgroups, arguments); \
  } while (0)
