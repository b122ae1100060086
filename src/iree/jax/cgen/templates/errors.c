/* ---- Errors ---- */

/* The message is the texts, joined. printf would be most of a small program. */
#define FAIL(m, code, ...) fail(&(m)->error, code, (const char *const[]){__VA_ARGS__, NULL})

static int fail(Error *error, int code, const char *const *texts) {
  size_t length = 0;
  for (; *texts; texts++)
    for (const char *c = *texts; *c && length + 1 < sizeof error->message; c++)
      error->message[length++] = *c;
  error->message[length] = 0;
  return error->code = code;
}

typedef char Digits[21];

static const char *inDecimal(uint64_t number, Digits digits) {
  char *first = digits + sizeof(Digits) - 1;
  *first = 0;
  do *--first = (char)('0' + number % 10);
  while (number /= 10);
  return first;
}
