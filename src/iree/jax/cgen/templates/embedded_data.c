
static const uint8_t *embeddedWeights(void) {
  static const _Alignas(alignment) uint64_t words[] = {
@words@  };
  return (const uint8_t *)words;
}
