/* ---- Buffers ---- */

typedef struct {
  Buffer buffer;
  int64_t offset, length;
} Range;

static bool fits(Range range) {
  return range.offset >= 0 && range.length >= 0 && range.offset <= range.buffer.size - range.length;
}

static int check(Model *m, Range range) {
  if (fits(range)) return 0;
  return FAIL(m, @NAME@_ERROR_INTERNAL, "A range lies outside its buffer.");
}

static uint8_t *start(Range range) { return range.buffer.data + range.offset; }

/* A part that does not fit is empty, so that using it fails. */
HELPER Buffer part(Buffer whole, int64_t offset, int64_t length) {
  Range range = {whole, offset, length};
  return fits(range) ? (Buffer){start(range), length} : (Buffer){whole.data, 0};
}

/* Drops the block's contents if it must grow. On failure it stays as it was. */
static int grow(Model *m, Block *block, int64_t size) {
  if (block->allocation && size >= 0 && size <= block->buffer.size) return 0;
  Block larger = size >= 0 ? allocate(m, size) : (Block){NULL, {NULL, 0}};
  if (!larger.allocation)
    return FAIL(m, @NAME@_ERROR_MEMORY, "Cannot allocate ",
                inDecimal((uint64_t)size, (Digits){0}), " bytes.");
  release(block);
  *block = larger;
  return 0;
}

static bool isHeld(const Block *block, const Buffer *held, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uintptr_t offset = (uintptr_t)held[i].data - (uintptr_t)block->buffer.data;
    if (offset <= (uintptr_t)block->buffer.size) return true;
  }
  return false;
}

/* Gives `buffer` the first of some blocks that none of the `held` buffers lies in. The plan has
 * made sure that there is one, and that nothing else needs it. */
HELPER int take(Model *m, Buffer *buffer, int64_t size, const int *blocks, size_t count,
                const Buffer *held, size_t held_count) {
  for (size_t i = 0; i < count; i++) {
    Block *block = &m->blocks[blocks[i]];
    if (isHeld(block, held, held_count)) continue;
    TRY(grow(m, block, size));
    *buffer = (Buffer){block->buffer.data, size};
    return 0;
  }
  return FAIL(m, @NAME@_ERROR_INTERNAL, "The memory plan has no free block.");
}

HELPER int load(Model *m, void *target, Buffer source, int64_t offset, int64_t length) {
  Range range = {source, offset, length};
  TRY(check(m, range));
  if (length) memmove(target, start(range), (size_t)length);
  return 0;
}

HELPER int store(Model *m, const void *source, Buffer target, int64_t offset, int64_t length) {
  Range range = {target, offset, length};
  TRY(check(m, range));
  if (length) memmove(start(range), source, (size_t)length);
  return 0;
}

HELPER int copy(Model *m, Buffer source, int64_t from, Buffer target, int64_t to, int64_t length) {
  Range range = {source, from, length};
  TRY(check(m, range));
  return store(m, start(range), target, to, length);
}

/* Repeats the low `width` bytes of `pattern`. */
HELPER int fill(Model *m, int64_t pattern, int64_t width, Buffer target, int64_t offset,
                int64_t length) {
  Range range = {target, offset, length};
  TRY(check(m, range));
  TRY(store(m, &pattern, target, offset, least(width, length)));
  for (int64_t done = width; done < length; done *= 2)
    memcpy(start(range) + done, start(range), (size_t)least(done, length - done));
  return 0;
}
