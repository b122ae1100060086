/* Written by @producer@. @stem@.h describes the interface.
 *
 * The arithmetic is in @kernels_file@. This file holds the order in which its kernels run.
 * Private names have no underscore, so that none can equal a public one. */
#include "@stem@.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not every program uses every helper. */
#ifdef __GNUC__
#define HELPER static __attribute__((unused))
#else
#define HELPER static
#endif

#define TRY(...)                  \
  do {                            \
    int failure = (__VA_ARGS__);  \
    if (failure) return failure;  \
  } while (0)

/* Two arguments: an array and its length. */
#define LIST(Type, ...) (const Type[]){__VA_ARGS__}, sizeof((Type[]){__VA_ARGS__}) / sizeof(Type)
#define NONE NULL, 0

typedef @name@_t Model;
typedef @name@_error_t Error;

static int fail(Error *error, int code, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  return error->code = code;
}

@integers.c@
@processor.c@
@abi.c@
/* ---- An instance ---- */

enum { alignment = 64, blockCount = @block_count@, kernelCount = @kernel_count@ };

typedef struct {
  uint8_t *data;
  int64_t size;
} Buffer;

/* Memory that the instance owns. `buffer` is its aligned part. */
typedef struct {
  void *allocation;
  Buffer buffer;
} Block;

struct @name@_instance {
  Error error;
  @name@_parallel_for_t *parallel_for;
  void *context;
  const Exports *exports;
  uint32_t ordinals[kernelCount + 1];
  Block blocks[blockCount + 1], local_memory, own_weights;
  Buffer weights;
  FloatMode callers_mode;
  bool is_changing_state;
@globals@};

/* What `create` allocates. A block grows only for a dynamic size. */
static const int64_t blockSizes[blockCount + 1] = {
@block_sizes@};

static const char *const kernelNames[kernelCount + 1] = {
@kernel_names@};

@buffers.c@
@dispatch.c@
@weights.c@
/* ---- Calls ---- */

HELPER int require(Model *m, bool holds, const char *message) {
  return holds ? 0 : fail(&m->error, @NAME@_ERROR_ARGUMENT, "%s", message);
}

/* No kernel changes the state before the last check. */
HELPER int passCheck(Model *m, bool holds, const char *message) {
  if (holds) return 0;
  m->is_changing_state = false;
  return fail(&m->error, @NAME@_ERROR_CHECK, "%s", message);
}

static int begin(Model *m) {
  if (!m) return @NAME@_ERROR_ARGUMENT;
  if (m->is_changing_state)
    return fail(&m->error, @NAME@_ERROR_STATE,
                "An earlier call failed while it changed the state. Create a new instance.");
  m->error.code = m->error.message[0] = 0;
  m->callers_mode = swapFloatMode(kernelsMode);
  return 0;
}

static int finish(Model *m, int status) {
  swapFloatMode(m->callers_mode);
  if (!status) m->is_changing_state = false;
  return status;
}

@routines@
/* ---- Creating and destroying ---- */

static int prepare(Model *m, const char *path, const void *weights, size_t size) {
  for (const Feature *feature = features; feature->name; feature++)
    if (!hasFeature(feature))
      return fail(&m->error, @NAME@_ERROR_CPU,
                  "This CPU lacks %s. Export the model for it, or for a portable target.",
                  feature->name);
  TRY(findKernels(m));
  TRY(findWeights(m, path, weights, size));
  for (int i = 0; i != blockCount; i++) TRY(grow(m, &m->blocks[i], blockSizes[i]));
  TRY(begin(m));
  return finish(m, initialize(m));
}

static Model *create(const char *path, const void *weights, size_t size, Error *error) {
  Error ignored;
  if (!error) error = &ignored;
  Model *m = calloc(1, sizeof *m);
  if (!m) {
    fail(error, @NAME@_ERROR_MEMORY, "Cannot allocate an instance.");
    return NULL;
  }
  int status = prepare(m, path, weights, size);
  *error = m->error;
  if (!status) return m;
  @name@_destroy(m);
  return NULL;
}

Model *@name@_create(const char *weights_path) { return create(weights_path, NULL, 0, NULL); }

Model *@name@_create_from_file(const char *weights_path, Error *error) {
  return create(weights_path, NULL, 0, error);
}

Model *@name@_create_from_memory(const void *weights, size_t size, Error *error) {
  return create(NULL, weights, size, error);
}

void @name@_destroy(Model *m) {
  if (!m) return;
  for (int i = 0; i != blockCount; i++) free(m->blocks[i].allocation);
  free(m->local_memory.allocation);
  free(m->own_weights.allocation);
  free(m);
}

const Error *@name@_last_error(const Model *m) {
  static const Error noInstance = {@NAME@_ERROR_ARGUMENT, "The instance is NULL."};
  return m ? &m->error : &noInstance;
}

void @name@_set_parallel_for(Model *m, @name@_parallel_for_t *parallel_for, void *context) {
  if (!m) return;
  m->parallel_for = parallel_for;
  m->context = context;
}
@appendix@
