/* ---- The processor ---- */

/* Where a feature is reported: a bit of a register of CPUID, or of Linux's auxiliary vector. */
typedef struct {
  const char *name;
  unsigned leaf, subleaf, word, bit;
} Feature;

#if defined(__x86_64__) || defined(_M_X64)

#include <xmmintrin.h>
#ifdef _MSC_VER
#include <intrin.h>
static void cpuid(unsigned leaf, unsigned subleaf, unsigned words[4]) {
  __cpuidex((int *)words, (int)leaf, (int)subleaf);
}
static unsigned savedRegisters(void) { return (unsigned)_xgetbv(0); }
#else
static void cpuid(unsigned leaf, unsigned subleaf, unsigned words[4]) {
  __asm__ volatile("cpuid"
                   : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3])
                   : "a"(leaf), "c"(subleaf));
}
static unsigned savedRegisters(void) {
  unsigned low;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}
#endif

static bool hasFeature(const Feature *feature) {
  unsigned words[4];
  cpuid(feature->leaf & 0x80000000u, 0, words);
  if (words[0] < feature->leaf) return false;
  cpuid(feature->leaf, feature->subleaf, words);
  if (!(words[feature->word] >> feature->bit & 1)) return false;
  if (strncmp(feature->name, "avx", 3)) return true;
  /* The operating system must save the wide registers too. */
  unsigned needed = strncmp(feature->name, "avx512", 6) ? 0x06 : 0xe6;
  cpuid(1, 0, words);
  return (words[2] >> 27 & 1) && (savedRegisters() & needed) == needed;
}

#elif defined(__linux__)

#include <sys/auxv.h>
static bool hasFeature(const Feature *feature) {
  return getauxval(feature->leaf) >> feature->bit & 1;
}

#else

/* There is no way to ask here. */
static bool hasFeature(const Feature *feature) { return feature != NULL; }

#endif

/* As in JAX, kernels round to nearest, trap on nothing, and take subnormal numbers for zero. */
typedef uint64_t FloatMode;

#if defined(__x86_64__) || defined(_M_X64)

static const FloatMode kernelsMode = 0x9fc0;
static FloatMode swapFloatMode(FloatMode mode) {
  FloatMode old = _mm_getcsr();
  _mm_setcsr((unsigned)mode);
  return old;
}

#elif defined(__aarch64__)

static const FloatMode kernelsMode = 1 << 24;
static FloatMode swapFloatMode(FloatMode mode) {
  FloatMode old;
  __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
  return old;
}

#elif defined(__arm__) && defined(__ARM_FP)

static const FloatMode kernelsMode = 1 << 24;
static FloatMode swapFloatMode(FloatMode mode) {
  uint32_t old, wanted = (uint32_t)mode;
  __asm__ volatile("vmrs %0, fpscr\n\tvmsr fpscr, %1" : "=&r"(old) : "r"(wanted) : "memory");
  return old;
}

#else

static const FloatMode kernelsMode = 0;
static FloatMode swapFloatMode(FloatMode mode) { return mode; }

#endif
