/* Continues a text with the checkpoint's own settings. It reads and prints token numbers.
 *
 *   cc -O2 -fopenmp lm_example.c lm.c lm_kernels.o -lm -o generate
 *   ./generate lm.weights COUNT TOKEN...
 *
 * It stops after COUNT tokens or at an end token. If the model samples, the environment variable
 * SEED makes the text repeatable. Without -fopenmp it runs on one thread.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lm.h"

enum { CONTEXT = $context, VOCABULARY = $vocabulary, TOP_K = $top_k };
/* A temperature of 0 is greedy. */
static const double temperature = $temperature, top_p = $top_p, min_p = $min_p;
static const float repetition_penalty = $penalty;
static const int32_t end_tokens[] = {$ends-1};

static float logits[VOCABULARY];
static bool is_in_text[VOCABULARY];

static void parallel_for(void *unused, lm_task_t *task, void *work, size_t count) {
  (void)unused;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
  for (size_t i = 0; i < count; i++) task(work, i);
}

static int32_t likeliest(void) {
  int32_t best = 0;
  for (int32_t token = 1; token < VOCABULARY; token++)
    if (logits[token] > logits[best]) best = token;
  return best;
}

static int likelier_first(const void *a, const void *b) {
  float first = logits[*(const int32_t *)a], second = logits[*(const int32_t *)b];
  return (first < second) - (first > second);
}

static int32_t drawn(void) {
  static int32_t order[VOCABULARY];
  static double mass[VOCABULARY];
  for (int32_t token = 0; token < VOCABULARY; token++) order[token] = token;
  qsort(order, VOCABULARY, sizeof *order, likelier_first);
  double total = 0;
  int32_t last = 0;
  for (int32_t i = 0; i < VOCABULARY && logits[order[i]] >= logits[order[TOP_K - 1]]; i++) {
    double weight = exp((logits[order[i]] - logits[order[0]]) / temperature);
    mass[i] = total += weight;
    if (weight >= min_p) last = i;
  }
  while (last > 0 && mass[last - 1] >= top_p * total) last--;
  double point = rand() / (RAND_MAX + 1.0) * mass[last];
  while (last > 0 && mass[last - 1] > point) last--;
  return order[last];
}

static int32_t next_token(void) {
  for (int32_t token = 0; token < VOCABULARY; token++) {
    float logit = logits[token];
    if (isnan(logit)) {
      fprintf(stderr, "The model's logits are NaN.\n");
      exit(1);
    }
    if (is_in_text[token])
      logits[token] = logit < 0 ? logit * repetition_penalty : logit / repetition_penalty;
  }
  return temperature > 0 ? drawn() : likeliest();
}

static bool is_end(int32_t token) {
  for (const int32_t *end = end_tokens; *end >= 0; end++)
    if (token == *end) return true;
  return false;
}

static int generate(lm_t *model, const int32_t *prompt, int32_t length, int32_t count) {
  const int32_t start = 0;
  for (int32_t i = 0; i < length; i++) is_in_text[prompt[i]] = true;
  int status = lm_prefill(model, length, prompt, &start, logits);
  for (int32_t position = length; !status && count--; position++) {
    int32_t token = next_token();
    if (is_end(token)) break;
    is_in_text[token] = true;
    printf("%s%d", position > length ? " " : "", (int)token);
    fflush(stdout);
    if (count) status = lm_decode(model, &token, &position, logits);
  }
  printf("\n");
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
  const char *seed = getenv("SEED");
  srand(seed ? (unsigned)strtoul(seed, NULL, 10) : (unsigned)time(NULL));
  lm_set_parallel_for(model, parallel_for, NULL);
  int status = generate(model, prompt, length, count);
  if (status) fprintf(stderr, "%s\n", lm_last_error(model)->message);
  lm_destroy(model);
  return status;
}
