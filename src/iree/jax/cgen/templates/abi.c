/* ---- How IREE's kernels are called: version 6 of its executable library ABI ---- */

enum { abiVersion = 6, localMemoryPage = 4096 };

/* Only imports and IREE's microkernels read it, and neither is used. */
typedef struct {
  _Alignas(16) const void *imports[4];
  uint64_t processor[8];
} Environment;

typedef struct {
  _Alignas(16) uint32_t size_x;
  uint32_t size_y;
  uint16_t size_z, constant_count;
  uint32_t count_x, count_y;
  uint16_t count_z;
  uint8_t concurrency, binding_count;
  const uint32_t *constants;
  void *const *bindings;
  const size_t *lengths;
} Grid;

typedef struct {
  _Alignas(16) uint32_t x;
  uint32_t y;
  uint16_t z, unused;
  uint32_t processor;
  void *local_memory;
  uint32_t local_memory_size;
} Workgroup;

typedef int Kernel(const Environment *, const Grid *, const Workgroup *);

typedef struct {
  uint64_t flags;
  uint16_t local_memory_pages;
  uint8_t constant_count, binding_count;
  uint32_t size_x, size_y;
  uint16_t size_z, parameter_count;
  uint64_t unused[5];
} Attributes;

/* This and `Library` go on with fields that are not needed here. */
typedef struct {
  uint32_t count;
  Kernel *const *kernels;
  const Attributes *attributes;
  const void *parameters, *occupancy;
  const char *const *names;
} Exports;

typedef struct {
  const void *header;
  uint32_t import_count;
  const void *imports;
  Exports exports;
} Library;

static const Environment environment = {{NULL}, {0}};

typedef const Library *Query(uint32_t version, const Environment *);

/* A name holds a digest of the program, so the kernels of another export do not link. */
@queries@