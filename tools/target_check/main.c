/* Runs the self-test of one library, and with TIMED, times its function. */
#include <stdio.h>
#include <time.h>

#include "model.h"

#ifdef TIMED
#include "timed.h"

static double seconds(void) {
#ifdef CLOCK_MONOTONIC
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#else
  return (double)clock() / CLOCKS_PER_SEC;
#endif
}

static int time_calls(model_t *model) {
  static uint32_t argument[ELEMENTS], result[ELEMENTS];
  int calls = 0;
  double start = seconds();
  for (; calls < 100 && seconds() < start + 1; calls++)
    if (model_main(model, (void *)argument, (void *)result)) return 1;
  printf("%ld us\n", (long)(1e6 * (seconds() - start) / calls));
  return 0;
}
#else
static int time_calls(model_t *model) { return !model; }
#endif

int main(void) {
  model_error_t error;
  model_t *model = model_create_from_file(NULL, &error);
  if (model && !model_self_test(model) && !time_calls(model)) return 0;
  puts(model ? model_last_error(model)->message : error.message);
  return 1;
}
