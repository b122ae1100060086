/* ---- Arithmetic on sizes ----
 * It saturates, so that a size too large to compute is also too large to allocate. */

HELPER int64_t add(int64_t a, int64_t b) {
  if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) return b > 0 ? INT64_MAX : INT64_MIN;
  return a + b;
}

HELPER int64_t multiply(int64_t a, int64_t b) {
  double rough = (double)a * (double)b;
  if (rough >= 0x1p63 || rough <= -0x1p63) return rough > 0 ? INT64_MAX : INT64_MIN;
  return (int64_t)((uint64_t)a * (uint64_t)b);
}

HELPER int64_t subtract(int64_t a, int64_t b) { return add(add(a, -1 - b), 1); }
HELPER int64_t divide(int64_t a, int64_t b) { return b == -1 ? subtract(0, a) : a / (b ? b : 1); }
HELPER int64_t rest(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
HELPER bool roundsUp(int64_t a, int64_t b) { return rest(a, b) && (a < 0) != (b < 0); }
HELPER int64_t floorDivide(int64_t a, int64_t b) { return divide(a, b) - roundsUp(a, b); }
HELPER int64_t ceilDivide(int64_t a, int64_t b) { return floorDivide(a, b) + (rest(a, b) != 0); }
HELPER int64_t modulo(int64_t a, int64_t b) { return rest(a, b) + (roundsUp(a, b) ? b : 0); }
HELPER int64_t alignUp(int64_t a, int64_t b) { return multiply(ceilDivide(a, b), b); }
HELPER int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
HELPER int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
HELPER int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

HELPER uint64_t divideUnsigned(uint64_t a, uint64_t b) { return a / (b ? b : 1); }
HELPER uint64_t restUnsigned(uint64_t a, uint64_t b) { return b ? a % b : 0; }
HELPER uint64_t ceilDivideUnsigned(uint64_t a, uint64_t b) {
  return divideUnsigned(a, b) + (restUnsigned(a, b) != 0);
}
HELPER uint64_t leastUnsigned(uint64_t a, uint64_t b) { return a < b ? a : b; }
HELPER uint64_t mostUnsigned(uint64_t a, uint64_t b) { return a > b ? a : b; }
HELPER int compareUnsigned(uint64_t a, uint64_t b) { return (a > b) - (a < b); }
