/* A pool of C11 threads for a library's `set_parallel_for`. It serves one call at a time. */
#ifndef POOL_H
#define POOL_H

#include <stddef.h>

typedef struct pool pool_t;

/* `threads` counts the caller's. Returns NULL on failure. */
pool_t *pool_create(int threads);
void pool_destroy(pool_t *pool);
void pool_parallel_for(void *pool, void (*task)(void *work, size_t i), void *work, size_t count);

#endif
