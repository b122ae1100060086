/* Continues a text with GPT-2, greedily and on two threads. It reads and prints token numbers.
 *
 *   iree-jax gpt2 export --format c -o out
 *   cc -O2 -pthread -Iout examples/c/generate.c examples/c/pool.c out/gpt2.c out/gpt2_kernels.o \
 *       -lm -o generate
 *   ./generate out/gpt2.weights 3 22570 530 734 1115 1440
 *
 * That prompt is "zero one two three four", and the answer, 1936 2237 3598, is " five six seven".
 */
#include <stdio.h>
#include <stdlib.h>

#include "gpt2.h"
#include "pool.h"

enum { THREADS = 2, CHUNK = 32, CONTEXT = 1024, VOCABULARY = 50257, END_OF_TEXT = 50256 };

static int32_t likeliest(const float *logits) {
  int32_t best = 0;
  for (int32_t token = 1; token < VOCABULARY; token++)
    if (logits[token] > logits[best]) best = token;
  return best;
}

/* `prompt` is padded to whole chunks. */
static int generate(gpt2_t *model, const int32_t *prompt, int32_t length, int count) {
  static float logits[VOCABULARY];
  int status = 0;
  for (int32_t start = 0; start < length && !status; start += CHUNK)
    status = gpt2_encode(model, prompt + start, &start, &length, logits);
  for (const char *gap = ""; !status && count--; gap = " ") {
    int32_t token = likeliest(logits);
    if (token == END_OF_TEXT) break;
    printf("%s%d", gap, (int)token);
    fflush(stdout);
    if (count) status = gpt2_decode(model, &token, logits);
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
  int32_t prompt[CONTEXT] = {0}, length = argc - 3, count = 0;
  bool is_valid = length > 0 && length <= CONTEXT && parse(argv[2], CONTEXT + 2 - length, &count);
  for (int i = 0; i < length && is_valid; i++) is_valid = parse(argv[3 + i], VOCABULARY, &prompt[i]);
  if (!is_valid) {
    fprintf(stderr, "Usage: generate WEIGHTS COUNT TOKEN..., within %d tokens in all\n", CONTEXT);
    return 2;
  }

  gpt2_error_t error;
  gpt2_t *model = gpt2_create_from_file(argv[1], &error);
  if (!model) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  pool_t *pool = pool_create(THREADS);
  if (pool) gpt2_set_parallel_for(model, pool_parallel_for, pool);
  int status = generate(model, prompt, length, count);
  if (status) fprintf(stderr, "%s\n", gpt2_last_error(model)->message);
  gpt2_destroy(model);
  pool_destroy(pool);
  return status;
}
