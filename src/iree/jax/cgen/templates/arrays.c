/* ---- The caller's arrays ---- */

/* An argument or a result. Kernels use `data`, which is `given` or else a stand-in for it. */
typedef struct {
  const void *given;
  int64_t size;
  void *data;
} Array;

/* A kernel may view the bytes as wider elements, so any width that divides the size must do. */
static bool isAligned(const Array *array) {
  uintptr_t widths = (uintptr_t)array->size | sizeof(int64_t);
  return !((uintptr_t)array->given & ((widths & (0 - widths)) - 1));
}

static bool overlapsAnother(const Array *array, const Array *arrays, size_t count) {
  for (const Array *other = arrays; other != arrays + count; other++) {
    uintptr_t a = (uintptr_t)array->given, b = (uintptr_t)other->given;
    if (other != array && (b - a < (uint64_t)array->size || a - b < (uint64_t)other->size))
      return true;
  }
  return false;
}

static bool needsStandIn(const Array *array, bool is_result, const Array *arrays, size_t count) {
  if (array->size <= 0 || !isAligned(array)) return true;
  /* Copying a small result is faster than comparing it with many arrays. */
  return is_result && ((uint64_t)array->size / 8 < count || overlapsAnother(array, arrays, count));
}

static int64_t padded(Model *m, int64_t size) {
  return add(m, most(size, 0), alignment - 1) & -alignment;
}

/* Makes room for the arena, and after it for the stand-ins. The arguments come first in `arrays`.
 * No step allocates, so a call that lacks memory has changed nothing. Nor has one that fails a
 * check or a callback, as all its results get stand-ins. */
HELPER int enter(Model *m, int64_t arena_size, Array *arrays, size_t arguments, size_t count,
                 bool may_fail) {
  int64_t end = arena_size;
  for (size_t i = 0; i != count; i++) {
    bool is_result = i >= arguments;
    bool is_direct = !(is_result && may_fail) &&
                     !needsStandIn(&arrays[i], is_result, arrays, count);
    arrays[i].data = is_direct ? (void *)(uintptr_t)arrays[i].given : NULL;
    if (!is_direct) end = add(m, end, padded(m, arrays[i].size));
  }
  TRY(grow(m, &m->workspace, m->has_overflowed ? INT64_MAX : end));
  uint8_t *next = m->workspace.data + arena_size;
  for (size_t i = 0; i != count; i++) {
    if (arrays[i].data) continue;
    arrays[i].data = next;
    if (i < arguments) copy(next, arrays[i].given, arrays[i].size);
    next += padded(m, arrays[i].size);
  }
  return 0;
}

HELPER void leave(const Array *results, size_t count) {
  for (const Array *array = results; array != results + count; array++)
    if (array->data != array->given)
      copy((void *)(uintptr_t)array->given, array->data, array->size);
}
