#include "pool.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <threads.h>

/* The kernels of a call come microseconds apart, so a worker polls for a while before it sleeps. */
enum { POLLS = 2000, CLAIMS_PER_THREAD = 8 };

struct pool {
  void (*task)(void *work, size_t i); /* NULL ends the workers. */
  void *work;
  size_t count;
  atomic_size_t next;
  atomic_uint round;
  atomic_int busy;
  mtx_t lock;
  cnd_t wake;
  int worker_count;
  thrd_t workers[];
};

static void share(pool_t *pool) {
  size_t claim = pool->count / (CLAIMS_PER_THREAD * (size_t)(pool->worker_count + 1)) + 1, first;
  while ((first = atomic_fetch_add(&pool->next, claim)) < pool->count)
    for (size_t i = first; i < first + claim && i < pool->count; i++) pool->task(pool->work, i);
}

static void await_round_after(pool_t *pool, unsigned done) {
  for (int poll = 0; poll < POLLS; poll++) {
    if (pool->round != done) return;
    thrd_yield();
  }
  mtx_lock(&pool->lock);
  while (pool->round == done) cnd_wait(&pool->wake, &pool->lock);
  mtx_unlock(&pool->lock);
}

static int serve(void *argument) {
  pool_t *pool = argument;
  for (unsigned done = 0;; done++) {
    await_round_after(pool, done);
    if (!pool->task) return 0;
    share(pool);
    pool->busy--;
  }
}

static void start_round(pool_t *pool) {
  mtx_lock(&pool->lock);
  pool->round++;
  cnd_broadcast(&pool->wake);
  mtx_unlock(&pool->lock);
}

void pool_parallel_for(void *context, void (*task)(void *, size_t), void *work, size_t count) {
  pool_t *pool = context;
  pool->task = task;
  pool->work = work;
  pool->count = count;
  pool->next = 0;
  pool->busy = pool->worker_count;
  start_round(pool);
  share(pool);
  while (pool->busy) thrd_yield();
}

pool_t *pool_create(int threads) {
  pool_t *pool = threads > 0 ? calloc(1, sizeof *pool + (size_t)threads * sizeof(thrd_t)) : NULL;
  if (!pool || mtx_init(&pool->lock, mtx_plain) != thrd_success ||
      cnd_init(&pool->wake) != thrd_success) {
    free(pool);
    return NULL;
  }
  /* With fewer workers than asked for, it still works. */
  while (pool->worker_count < threads - 1 &&
         thrd_create(&pool->workers[pool->worker_count], serve, pool) == thrd_success)
    pool->worker_count++;
  return pool;
}

void pool_destroy(pool_t *pool) {
  if (!pool) return;
  pool->task = NULL;
  start_round(pool);
  for (int i = 0; i < pool->worker_count; i++) thrd_join(pool->workers[i], NULL);
  cnd_destroy(&pool->wake);
  mtx_destroy(&pool->lock);
  free(pool);
}
