/* Written by @producer@. @stem@.h describes the interface.
 *
 * The arithmetic is in @kernels_file@. This file holds the order in which its kernels run.
 * Private names have no underscore, so that none can equal a public one. */
#include "@stem@.h"

#include <string.h>
@windows.c@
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

typedef @name@_t Model;
typedef @name@_error_t Error;

@errors.c@
@processor.c@
/* ---- An instance ---- */

enum { alignment = 64 };

/* Memory that the instance owns. `data` is its aligned part, of `size` bytes. */
typedef struct {
  void *allocation;
  uint8_t *data;
  int64_t size;
} Block;

/* The code for one kind of processor. */
typedef struct {
  /* What `create` allocates. The workspace grows only for a dynamic size. */
  int64_t globals_size, workspace_size;
  /* The last has no name. */
  Feature features[@feature_count@ + 1];
} Level;

/* The fastest first. */
static const Level levels[] = {
@levels@};

/* The functions that the user has set. */
typedef struct {
  @name@_parallel_for_t *parallel_for;
  void *parallel_for_context;
@hooks@} Hooks;

struct @name@_instance {
  const Level *level;
  Error error;
  Hooks hooks;
  Block globals, workspace, own_weights, results;
  const uint8_t *weights;
  FloatMode callers_mode;
  bool has_overflowed;
@globals@};

@integers.c@
@memory.c@
@buffers.c@
@arrays.c@
@kernels.c@
static const int64_t weightsSize = @weights_size@;

@checksum.c@
@weights.c@
@print.c@/* ---- Calls ---- */

enum {
  argumentError = @NAME@_ERROR_ARGUMENT,
  checkError = @NAME@_ERROR_CHECK,
  callbackError = @NAME@_ERROR_CALLBACK
};

/* The user's function runs in the caller's floating-point mode. */
#define CALL_BACK(m, name, function, ...)  \
  do {                                     \
    if (!function) break;                  \
    swapFloatMode(m->callers_mode);        \
    int code = function(__VA_ARGS__);      \
    swapFloatMode(kernelsMode);            \
    if (code) return blame(m, name, code); \
  } while (0)

HELPER int blame(Model *m, const char *callback, int64_t code) {
  return FAIL(m, callbackError, "The callback ", callback, " returned ", code < 0 ? "-" : "",
              inDecimal((uint64_t)(code < 0 ? -code : code), (Digits){0}), ".");
}

HELPER int require(Model *m, bool holds, const char *message) {
  return holds ? 0 : FAIL(m, argumentError, message);
}

static int begin(Model *m) {
  if (!m) return argumentError;
  m->error.code = m->error.message[0] = 0;
  m->has_overflowed = false;
  m->callers_mode = swapFloatMode(kernelsMode);
  return 0;
}

static int finish(Model *m, int status) {
  swapFloatMode(m->callers_mode);
  return status;
}

@routines@
/* ---- Creating and destroying ---- */

static int chooseLevel(Model *m) {
  const Feature *missing = NULL;
  for (size_t i = 0; i != sizeof levels / sizeof *levels; i++) {
    m->level = &levels[i];
    missing = m->level->features;
    while (missing->name && hasFeature(missing)) missing++;
    if (!missing->name) return 0;
  }
  return FAIL(m, @NAME@_ERROR_CPU, "This CPU lacks ", missing->name,
              ". Export the model for it, or for a portable target.");
}

static int setUp(Model *m) {
  TRY(grow(m, &m->globals, m->level->globals_size));
  TRY(grow(m, &m->workspace, m->level->workspace_size));
  TRY(begin(m));
  return finish(m, initialize(m));
}

static int prepare(Model *m, const char *path, const void *weights, size_t size) {
  TRY(chooseLevel(m));
  TRY(findWeights(m, path, weights, size));
  return setUp(m);
}

static Model *create(const char *path, const void *weights, size_t size, Error *error) {
  Error ignored;
  if (!error) error = &ignored;
  Model *m = newInstance();
  if (!m) {
    fail(error, @NAME@_ERROR_MEMORY, (const char *const[]){noInstance, NULL});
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
  release(&m->globals);
  release(&m->workspace);
  release(&m->own_weights);
  release(&m->results);
  freeInstance(m);
}

const Error *@name@_last_error(const Model *m) {
  static const Error isNull = {@NAME@_ERROR_ARGUMENT, "The instance is NULL."};
  return m ? &m->error : &isNull;
}

void @name@_set_parallel_for(Model *m, @name@_parallel_for_t *parallel_for, void *context) {
  if (!m) return;
  m->hooks.parallel_for = parallel_for;
  m->hooks.parallel_for_context = context;
}
@setters@@self_test.c@@appendix@
