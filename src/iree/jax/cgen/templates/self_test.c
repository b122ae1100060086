
/* ---- The self-test ---- */

/* For each of `count` elements, `step` apart, and each of its `parts` of `width` bytes, the first
 * and the last key that is close enough to JAX's. They are at `offset` in the weights. */
typedef struct {
  size_t offset, count, step, parts, width;
} Answer;

HELPER const void *stored(Model *m, size_t offset) { return m->weights + offset; }
HELPER void *result(Model *m, size_t offset) { return m->results.data + offset; }

static uint64_t bitsAt(const void *array, size_t index, size_t width) {
  uint64_t bits = 0;
  memcpy(&bits, (const uint8_t *)array + index * width, width);
  return bits;
}

HELPER int expect(Model *m, const char *label, size_t offset, Answer answer) {
  uint64_t sign = (uint64_t)1 << (8 * answer.width - 1), mask = 2 * sign - 1;
  for (size_t i = 0; i < answer.count * answer.parts; i++) {
    size_t element = i / answer.parts * answer.step, place = element * answer.parts;
    uint64_t bits = bitsAt(result(m, offset), place + i % answer.parts, answer.width);
    uint64_t first = bitsAt(stored(m, answer.offset), 2 * i, answer.width);
    uint64_t last = bitsAt(stored(m, answer.offset), 2 * i + 1, answer.width);
    /* Keys are in the order of the floats that they stand for. */
    uint64_t key = bits & sign ? ~bits : bits | sign;
    if (((key - first) & mask) > ((last - first) & mask))
      return FAIL(m, @NAME@_ERROR_SELF_TEST, label, " differs from JAX's at element ",
                  inDecimal(element, (Digits){0}), ".");
  }
  return 0;
}

HELPER int expectCheck(Model *m, const char *label, int status) {
  if (!status) return FAIL(m, @NAME@_ERROR_SELF_TEST, label, " fails a check only in JAX.");
  return status == @NAME@_ERROR_CHECK ? 0 : status;
}

@calls@
static int runSelfTest(Model *m) {
  if (!isIntact(m->weights)) return FAIL(m, @NAME@_ERROR_WEIGHTS, "The weights are damaged.");
  TRY(grow(m, &m->results, @results_size@));
  TRY(makeCalls(m));
  return FAIL(m, 0, "");
}

int @name@_self_test(Model *m) {
  static const bool hasState = @has_state@;
  if (!m) return @NAME@_ERROR_ARGUMENT;
  if (!hasState) return runSelfTest(m);
  Model *twin = newInstance();
  if (!twin) return FAIL(m, @NAME@_ERROR_MEMORY, noInstance);
  twin->level = m->level;
  twin->weights = m->weights;
  twin->hooks = m->hooks;
  if (!setUp(twin)) runSelfTest(twin);
  m->error = twin->error;
  @name@_destroy(twin);
  return m->error.code;
}
