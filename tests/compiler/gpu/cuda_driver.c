// Stands in for NVIDIA's driver. Its memory is the host's, and its kernels do nothing.
// It reports each call that needs a context and has none, and each write-combined allocation.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_CONTEXT = 201, WRITE_COMBINED = 4, SHARED_MEMORY_PER_BLOCK = 97 };
static _Thread_local void *current;

static int report(const char *fault) {
  puts(fault);
  return INVALID_CONTEXT;
}
static int succeed(void) { return 0; }
static int new_handle(void **handle) { return !(*handle = malloc(1)); }
static int count_devices(int *count) { return *count = 1, 0; }
static int get_text(int status, const char **text) { return *text = "an error", 0; }
static int get_name(char *name) { return strcpy(name, "stand-in"), 0; }
static int get_attribute(int *value, int name) {
  return *value = name == SHARED_MEMORY_PER_BLOCK ? 49152 : 1024, 0;
}
static int get_device(int *device) { return *device = 0, 0; }
static int retain_context(void **context) { return *context = "the context", 0; }
static int set_context(void *context) { return current = context, 0; }
static int allocate(void **memory, size_t size) {
  return current ? posix_memalign(memory, 256, size) : report("allocated without a context");
}
static int allocate_on_host(void **memory, size_t size, unsigned flags) {
  if (flags & WRITE_COMBINED) report("allocated write-combined memory");
  return allocate(memory, size);
}
static int release(void) { return current ? 0 : report("freed without a context"); }
static int same_address(void **device, void *host) { return *device = host, 0; }
static int copy(void *target, const void *source, size_t size) {
  return memmove(target, source, size), 0;
}
static int call_later(void *stream, void *(*function)(void *), void *argument) {
  pthread_t thread;
  return pthread_create(&thread, NULL, function, argument) || pthread_detach(thread);
}

static const struct {
  const char *part_of_name;
  void *function;
} functions[] = {
    {"DeviceGetCount", count_devices}, {"GetError", get_text},
    {"DeviceGetName", get_name},       {"DeviceGetAttribute", get_attribute},
    {"CtxGetDevice", get_device},      {"PrimaryCtxRetain", retain_context},
    {"CtxSetCurrent", set_context},    {"MemHostAlloc", allocate_on_host},
    {"MemAlloc", allocate},            {"MemFree", release},
    {"GetDevicePointer", same_address}, {"cuMemcpy", copy},
    {"LaunchHostFunc", call_later},    {"Create", new_handle},
    {"ModuleLoad", new_handle},        {"GetFunction", new_handle},
};

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  *function = strcmp(name, "cuDeviceGet") ? (void *)succeed : (void *)get_device;
  if (!strcmp(name, __func__)) *function = cuGetProcAddress;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    if (strstr(name, functions[i].part_of_name)) return *function = functions[i].function, 0;
  }
  return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags) {
  return cuGetProcAddress(name, function, version, flags);
}
