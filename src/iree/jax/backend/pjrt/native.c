// The functions that jaxlib calls.
//
// jaxlib calls getters and destructors while it holds its own locks, while an exception unwinds,
// and after Python has shut down, and it aborts if they fail. So these never take the GIL. All
// other calls go to one Python function. abi.py says which call is of which kind.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SLOTS = 128, MAX_DEVICES = 256, ATTEMPTS = 8, EXTRA_FRAMES = 100 };
// What is at least this large is freed at once, and the rest at the next call into Python.
enum { LARGE_BYTES = 1 << 16 };

// What every PJRT handle points to.
typedef struct Record {
  PyObject *owner;
  PyObject *storage;  // A buffer's, or None.
  PyObject *answers;  // A bytearray, of which each getter copies its own part.
  const char *answer_bytes;
  int device;  // Whose memory `size` counts against, or -1.
  Py_ssize_t size;
  atomic_int pins;  // Views of a buffer from outside JAX.
  atomic_bool deleted;
  struct Record *next_destroyed;
} Record;

// How the arguments of every call that is served here begin.
typedef struct {
  size_t struct_size;
  void *extension_start;
  Record *handle;
} Args;

typedef struct {
  Args start;
  bool truth;
} QuestionArgs;

typedef struct {
  Args start;
  void (*callback)(void *error, void *user_arg);
  void *user_arg;
} OnReadyArgs;

// The same as `Kind` in abi.py.
typedef enum {
  PYTHON, GETTER, NOTHING, DESTROY, ON_READY, IS_READY, DELETE, IS_DELETED, PIN, UNPIN
} Kind;

static struct { Kind kind; int offset, size; } routes[MAX_SLOTS];
static _Atomic(Record *) destroyed;
static PyObject *entry;
static unsigned long main_thread;
static Record *gave_up_error, *deleted_error;

// The GIL guards these.
static struct { long long in_use, peak, allocations, largest; } usage[MAX_DEVICES];
static int calls_in_python;

static void stop_counting(Record *record) {
  if (record->device >= 0) usage[record->device].in_use -= record->size;
  record->device = -1;
}

static int free_destroyed(void *unused) {
  (void)unused;
  for (Record *record = atomic_exchange(&destroyed, NULL), *next; record; record = next) {
    next = record->next_destroyed;
    stop_counting(record);
    Py_DECREF(record->owner);
    Py_DECREF(record->storage);
    Py_DECREF(record->answers);
    free(record);
  }
  return 0;
}

static void destroy(Record *record) {
  if (!record || record == gave_up_error || record == deleted_error) return;
  bool is_large = record->size >= LARGE_BYTES;
  record->next_destroyed = atomic_load(&destroyed);
  while (!atomic_compare_exchange_weak(&destroyed, &record->next_destroyed, record)) {}
  if (is_large && Py_IsInitialized()) Py_AddPendingCall(free_destroyed, NULL);
}

static int raise_now(void *exception) {
  PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_DECREF((PyObject *)exception);
  return -1;
}

// Raises an exception in this thread, as soon as it is back in Python.
static void raise_later(PyObject *exception) {
  unsigned long thread = PyThread_get_thread_ident();
  if (thread == main_thread && Py_AddPendingCall(raise_now, exception) == 0) return;
  PyThreadState_SetAsyncExc(thread, (PyObject *)Py_TYPE(exception));
  Py_DECREF(exception);
}

static PyObject *take_exception(void) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return value;
}

// `entry` turns errors into handles. What escapes it, such as a KeyboardInterrupt or a
// RecursionError, is the caller's to see: the call is wound up, and the exception raised after it.
static Record *call_entry(int slot, void *args) {
  PyObject *result = PyObject_CallFunction(entry, "inO", slot, (Py_ssize_t)args, Py_False);
  if (!result) {
    PyObject *interruption = take_exception();
    Py_SetRecursionLimit(Py_GetRecursionLimit() + EXTRA_FRAMES);
    for (int attempt = 0; !result && attempt < ATTEMPTS; attempt++) {
      result = PyObject_CallFunction(entry, "inO", slot, (Py_ssize_t)args, Py_True);
      PyErr_Clear();
    }
    Py_SetRecursionLimit(Py_GetRecursionLimit() - EXTRA_FRAMES);
    raise_later(interruption);
  }
  if (!result) return gave_up_error;
  Record *error = PyLong_AsVoidPtr(result);
  Py_DECREF(result);
  return error;
}

static Record *enter_python(int slot, void *args) {
  if (!Py_IsInitialized()) return gave_up_error;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  free_destroyed(NULL);
  calls_in_python++;
  Record *error = call_entry(slot, args);
  calls_in_python--;
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
  return error;
}

// Returns the call's error, or NULL.
static Record *serve(int slot, Args *args) {
  switch (routes[slot].kind) {
    case PYTHON:
      return enter_python(slot, args);
    case GETTER:
      memcpy(args + 1, args->handle->answer_bytes + routes[slot].offset, routes[slot].size);
      break;
    case NOTHING:
      break;
    case DESTROY:
      destroy(args->handle);
      break;
    case ON_READY:  // Every call is synchronous, so every event is in the past.
      ((OnReadyArgs *)args)->callback(NULL, ((OnReadyArgs *)args)->user_arg);
      break;
    case IS_READY:
      ((QuestionArgs *)args)->truth = true;
      break;
    case DELETE:
      args->handle->deleted = true;
      break;
    case IS_DELETED:
      ((QuestionArgs *)args)->truth = args->handle->deleted;
      break;
    case PIN:  // In the opposite order to `donate`, so that one of the two sees the other.
      args->handle->pins++;
      if (!args->handle->deleted) break;
      args->handle->pins--;
      return deleted_error;
    case UNPIN:
      args->handle->pins--;
      break;
  }
  return NULL;
}

// A call does not say which function it is, so each slot needs a function of its own.
#define SIXTEEN(F, h) F(h##0) F(h##1) F(h##2) F(h##3) F(h##4) F(h##5) F(h##6) F(h##7) \
                      F(h##8) F(h##9) F(h##a) F(h##b) F(h##c) F(h##d) F(h##e) F(h##f)
#define EACH_SLOT(F) SIXTEEN(F, 0x0) SIXTEEN(F, 0x1) SIXTEEN(F, 0x2) SIXTEEN(F, 0x3) \
                     SIXTEEN(F, 0x4) SIXTEEN(F, 0x5) SIXTEEN(F, 0x6) SIXTEEN(F, 0x7)
#define DEFINE(slot) static Record *serve_##slot(Args *args) { return serve(slot, args); }
#define LIST(slot) serve_##slot,
EACH_SLOT(DEFINE)
static Record *(*const functions[MAX_SLOTS])(Args *) = {EACH_SLOT(LIST)};

// What follows is for Python. _native.pyi describes it. Py_RETURN_NONE and its kin are of no use
// here: in the headers of Python 3.12 and 3.13 they omit the reference that 3.11 needs.

static PyObject *start(PyObject *module, PyObject *args) {
  Py_ssize_t table, gave_up, deleted;
  if (!PyArg_ParseTuple(args, "nOknn", &table, &entry, &main_thread, &gave_up, &deleted))
    return NULL;
  Py_INCREF(entry);
  gave_up_error = (Record *)gave_up;
  deleted_error = (Record *)deleted;
  return PyCapsule_New((void *)table, "pjrt_c_api", NULL);
}

static PyObject *route(PyObject *module, PyObject *args) {
  int slot, kind, offset, size;
  if (!PyArg_ParseTuple(args, "iiii", &slot, &kind, &offset, &size)) return NULL;
  if (slot < 0 || slot >= MAX_SLOTS) return PyErr_Format(PyExc_IndexError, "no slot %d", slot);
  routes[slot].kind = kind;
  routes[slot].offset = offset;
  routes[slot].size = size;
  return PyLong_FromSize_t((size_t)functions[slot]);
}

static PyObject *new_handle(PyObject *module, PyObject *args) {
  PyObject *owner, *answers, *storage = Py_None;
  Py_ssize_t size = 0;
  int device = -1;
  if (!PyArg_ParseTuple(args, "OY|niO", &owner, &answers, &size, &device, &storage)) return NULL;
  if (device >= MAX_DEVICES) return PyErr_Format(PyExc_IndexError, "no device %d", device);
  Record *record = calloc(1, sizeof *record);
  if (!record) return PyErr_NoMemory();
  record->owner = Py_NewRef(owner);
  record->storage = Py_NewRef(storage);
  record->answers = Py_NewRef(answers);
  record->answer_bytes = PyByteArray_AsString(answers);
  record->size = size;
  record->device = device;
  if (device >= 0) {
    usage[device].allocations++;
    usage[device].in_use += size;
    if (usage[device].peak < usage[device].in_use) usage[device].peak = usage[device].in_use;
    if (usage[device].largest < size) usage[device].largest = size;
  }
  return PyLong_FromVoidPtr(record);
}

static PyObject *owner(PyObject *module, PyObject *handle) {
  Record *record = PyLong_AsVoidPtr(handle);
  return record ? Py_NewRef(record->owner) : PyErr_Format(PyExc_ValueError, "a handle is null");
}

static PyObject *storage(PyObject *module, PyObject *handle) {
  Record *record = PyLong_AsVoidPtr(handle);
  return record ? Py_NewRef(record->storage) : PyErr_Format(PyExc_ValueError, "a handle is null");
}

static PyObject *live_storages(PyObject *module, PyObject *args) {
  Py_ssize_t address, count;
  if (!PyArg_ParseTuple(args, "nn", &address, &count)) return NULL;
  Record **records = (Record **)address;
  for (Py_ssize_t i = 0; i < count; i++)
    if (records[i]->deleted) return Py_NewRef(Py_None);
  PyObject *storages = PyList_New(count);
  for (Py_ssize_t i = 0; storages && i < count; i++)
    PyList_SetItem(storages, i, Py_NewRef(records[i]->storage));
  return storages;
}

static PyObject *donate(PyObject *module, PyObject *handle) {
  Record *record = PyLong_AsVoidPtr(handle);
  if (!record) return PyErr_Format(PyExc_ValueError, "a handle is null");
  record->deleted = true;
  stop_counting(record);
  if (record->pins || calls_in_python > 1) return PyBool_FromLong(false);
  PyObject *given_up = record->storage;
  record->storage = Py_NewRef(Py_None);
  Py_DECREF(given_up);
  return PyBool_FromLong(true);
}

static PyObject *memory_usage(PyObject *module, PyObject *args) {
  unsigned char device;
  if (!PyArg_ParseTuple(args, "b", &device)) return NULL;
  return Py_BuildValue("LLLL", usage[device].in_use, usage[device].peak,
                       usage[device].allocations, usage[device].largest);
}

static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS, NULL},
    {"route", route, METH_VARARGS, NULL},
    {"new_handle", new_handle, METH_VARARGS, NULL},
    {"owner", owner, METH_O, NULL},
    {"storage", storage, METH_O, NULL},
    {"live_storages", live_storages, METH_VARARGS, NULL},
    {"donate", donate, METH_O, NULL},
    {"memory_usage", memory_usage, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
