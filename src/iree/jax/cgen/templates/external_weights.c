/* ---- The weights, which are in @weights_file@ ---- */

static const int64_t weightsSize = @weights_size@;
/* The file begins with a mark, a version, the size and the sum of the rest, and its SHA-256. */
static const uint64_t weightsHeader[8] = {
@words@};

static int refuse(Model *m, const char *source, const char *fault) {
  return fail(&m->error, @NAME@_ERROR_WEIGHTS, "Cannot use the weights in %.160s: %s.", source,
              fault);
}

static int checkHeader(Model *m, const char *source, const void *header, size_t size) {
  if (size < sizeof *weightsHeader || memcmp(header, weightsHeader, sizeof *weightsHeader))
    return refuse(m, source, "it is not a weights file");
  if (size < sizeof weightsHeader) return refuse(m, source, "it is cut");
  if (!memcmp(header, weightsHeader, sizeof weightsHeader)) return 0;
  return refuse(m, source, "they are not the ones that this model was exported with");
}

static int adopt(Model *m, const char *source, const uint8_t *data, uint64_t size) {
  if (size != (uint64_t)weightsSize)
    return refuse(m, source, size < (uint64_t)weightsSize ? "it is cut" : "it is too long");
  uint64_t sum = 0;
  for (size_t i = 0; i < size; i += sizeof(uint32_t)) {
    uint32_t word;
    memcpy(&word, data + i, sizeof word);
    sum += word;
  }
  if (sum != weightsHeader[3]) return refuse(m, source, "they are damaged");
  m->weights = (Buffer){(uint8_t *)(uintptr_t)data, weightsSize};
  return 0;
}

static int readWeights(Model *m, const char *path, FILE *file) {
  uint8_t header[sizeof weightsHeader];
  size_t size = fread(header, 1, sizeof header, file);
  if (ferror(file)) return refuse(m, path, strerror(errno));
  TRY(checkHeader(m, path, header, size));
  /* One byte more shows whether the file goes on. */
  TRY(grow(m, &m->own_weights, weightsSize + 1));
  size = fread(m->own_weights.buffer.data, 1, (size_t)weightsSize + 1, file);
  if (ferror(file)) return refuse(m, path, strerror(errno));
  return adopt(m, path, m->own_weights.buffer.data, size);
}

static int borrowWeights(Model *m, const uint8_t *weights, size_t size) {
  TRY(checkHeader(m, "memory", weights, size));
  TRY(adopt(m, "memory", weights + sizeof weightsHeader, size - sizeof weightsHeader));
  if ((uintptr_t)weights % alignment == 0) return 0;
  TRY(grow(m, &m->own_weights, weightsSize));
  TRY(copy(m, m->weights, 0, m->own_weights.buffer, 0, weightsSize));
  m->weights = m->own_weights.buffer;
  return 0;
}

static int findWeights(Model *m, const char *path, const void *weights, size_t size) {
  if (weights) return borrowWeights(m, weights, size);
  if (!path)
    return fail(&m->error, @NAME@_ERROR_WEIGHTS, "This model needs its weights, @weights_file@.");
  FILE *file = fopen(path, "rb");
  if (!file) return refuse(m, path, strerror(errno));
  int status = readWeights(m, path, file);
  fclose(file);
  return status;
}
