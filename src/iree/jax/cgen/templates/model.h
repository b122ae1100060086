/* A JAX program for the target @target@, written by @producer@.
 *
 * Compile @stem@.c as C11, and link it with @kernels_file@ and libm.
 *
 * Arrays are row-major, and need no more alignment than their elements. A call never writes its
 * arguments, and a result may share memory with one. An instance takes one call at a time.
 * Instances share nothing that changes. */
#ifndef IREE_JAX_@name@_H
#define IREE_JAX_@name@_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The program's state, and the memory that its calls work in. */
typedef struct @name@_instance @name@_t;
@memory_note@
enum {
  @NAME@_ERROR_ARGUMENT = 1, /* A pointer is NULL, or a size is not allowed. */
  @NAME@_ERROR_MEMORY = 2,   /* An allocation failed. */
  @NAME@_ERROR_WEIGHTS = 3,  /* The weights are unreadable, cut, damaged or another model's. */
  @NAME@_ERROR_CPU = 4,      /* This processor lacks instructions that the kernels use. */
  @NAME@_ERROR_STATE = 5,    /* Reserved. A call that fails leaves the state as it was. */
  @NAME@_ERROR_INTERNAL = 6, /* Reserved. */
  @NAME@_ERROR_CHECK = 7,    /* One of the program's own checks failed. */
  @NAME@_ERROR_CALLBACK = 9  /* A callback is not set, or has failed. */
};

typedef struct {
  int code;
  char message[@message_size@];
} @name@_error_t;

/* @weights_note@
 * Each returns NULL on failure, and then fills `error` unless that is NULL. */
@name@_t *@name@_create(const char *weights_path);
@name@_t *@name@_create_from_file(const char *weights_path, @name@_error_t *error);
/* `weights` has the file's bytes, and must stay until the instance is destroyed. They are used in
 * place if they are aligned to 64 bytes, and otherwise copied. */
@name@_t *@name@_create_from_memory(const void *weights, size_t size, @name@_error_t *error);

/* Accepts NULL. */
void @name@_destroy(@name@_t *);

/* Why the latest call failed. The next call overwrites it. */
const @name@_error_t *@name@_last_error(const @name@_t *);

/* Calls run on the caller's thread, unless a function is set that spreads their work. It must call
 * `task(work, i)` once for each i below `count`, on any threads, and return when all have. */
typedef void @name@_task_t(void *work, size_t i);
typedef void @name@_parallel_for_t(void *context, @name@_task_t *task, void *work, size_t count);
void @name@_set_parallel_for(@name@_t *, @name@_parallel_for_t *parallel_for, void *context);
@print.h@@callbacks@@self_test.h@
/* The procedures. Each returns 0, or an error from above and then no usable results.
 * A macro that ends in _SIZE is the length of an array in C, and one in _DIM0 that of an axis. */

@procedures@

#ifdef __cplusplus
}
#endif

#endif
