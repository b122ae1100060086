/* Continues a text greedily. It reads and prints token numbers.
 *
 *   cc -O2 -fopenmp lm_example.c lm.c lm_kernels.o -lm -o generate
 *   ./generate lm.weights COUNT TOKEN...
 *
 * Without -fopenmp it runs on one thread.
 */
#include <stdio.h>
#include <stdlib.h>

#include "lm.h"

enum { CONTEXT = $context, VOCABULARY = $vocabulary };

static void parallel_for(void *unused, lm_task_t *task, void *work, size_t count) {
  (void)unused;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
  for (size_t i = 0; i < count; i++) task(work, i);
}

static int32_t likeliest(const float *logits) {
  int32_t best = 0;
  for (int32_t token = 1; token < VOCABULARY; token++)
    if (logits[token] > logits[best]) best = token;
  return best;
}

static int generate(lm_t *model, const int32_t *prompt, int32_t length, int32_t count) {
  static float logits[VOCABULARY];
  const int32_t start = 0;
  int status = lm_prefill(model, length, prompt, &start, logits);
  for (int32_t position = length; !status && count--; position++) {
    int32_t token = likeliest(logits);
    printf("%d%c", (int)token, count ? ' ' : '\n');
    fflush(stdout);
    if (count) status = lm_decode(model, &token, &position, logits);
  }
  return status;
}

static bool parse(const char *text, long limit, int32_t *number) {
  char *end;
  long value = strtol(text, &end, 10);
  *number = (int32_t)value;
  return *text && !*end && value >= 0 && value < limit;
}

int main(int argc, char **argv) {
  static int32_t prompt[CONTEXT];
  int32_t length = argc - 3, count = 0;
  bool is_valid = length > 0 && length <= CONTEXT && parse(argv[2], CONTEXT + 2 - length, &count);
  for (int i = 0; i < length && is_valid; i++) is_valid = parse(argv[3 + i], VOCABULARY, &prompt[i]);
  if (!is_valid) {
    fprintf(stderr, "Usage: generate WEIGHTS COUNT TOKEN..., within %d tokens in all\n", CONTEXT);
    return 2;
  }

  lm_error_t error;
  lm_t *model = lm_create_from_file(argv[1], &error);
  if (!model) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  lm_set_parallel_for(model, parallel_for, NULL);
  int status = generate(model, prompt, length, count);
  if (status) fprintf(stderr, "%s\n", lm_last_error(model)->message);
  lm_destroy(model);
  return status;
}
