/* ---- XXH64 with the seed 0, for a size that is a multiple of 32 ---- */

static const uint64_t prime1 = 0x9e3779b185ebca87u, prime2 = 0xc2b2ae3d27d4eb4fu,
                      prime3 = 0x165667b19e3779f9u, prime4 = 0x85ebca77c2b2ae63u,
                      prime5 = 0x27d4eb2f165667c5u;

static uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t mixed(uint64_t lane, uint64_t word) {
  return rotated(lane + word * prime2, 31) * prime1;
}

static uint64_t wordAt(const uint8_t *data) {
  uint64_t word;
  memcpy(&word, data, sizeof word);
  return word;
}

static bool isIntact(const uint8_t *weights) {
  uint64_t a = prime1 + prime2, b = prime2, c = 0, d = 0 - prime1, hash = prime5;
  for (const uint8_t *at = weights; at != weights + weightsSize; at += 32) {
    a = mixed(a, wordAt(at));
    b = mixed(b, wordAt(at + 8));
    c = mixed(c, wordAt(at + 16));
    d = mixed(d, wordAt(at + 24));
  }
  if (weightsSize) {
    const uint64_t lanes[] = {a, b, c, d};
    hash = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
    for (int i = 0; i != 4; i++) hash = (hash ^ mixed(0, lanes[i])) * prime1 + prime4;
  }
  hash += (uint64_t)weightsSize;
  hash = (hash ^ hash >> 33) * prime2;
  hash = (hash ^ hash >> 29) * prime3;
  return (hash ^ hash >> 32) == @weights_hash@;
}
