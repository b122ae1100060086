"""Builds and runs C programs against exported libraries, with warnings and sanitizers on."""

import subprocess
import tempfile

import jax
import numpy as np

import iree.jax as ij

import programs
from systems import HOST, SYSTEMS

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
PRELUDE = """
#undef NDEBUG
#define _DEFAULT_SOURCE
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
"""
# After `count_allocations()`, `allocations` counts them, if the sanitizer is linked.
ALLOCATIONS = """
static long allocations;
#ifdef __SANITIZE_ADDRESS__
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));
static void on_malloc(const volatile void *p, size_t size) { (void)p, (void)size, allocations++; }
static void on_free(const volatile void *p) { (void)p; }
#define count_allocations() __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free)
#else
#define count_allocations() (void)allocations
#endif
"""
# Kernels are not sanitized, so where there are pages, each array ends at one that cannot be read.
# Every other call takes its arrays at odd addresses instead, which the library must copy.
_CALLER = """
static bool is_odd;
#ifdef __linux__
#include <sys/mman.h>
enum { page = 1 << 16 };
static size_t pages(size_t size) { return (size + page) / page * page; }
static void *fresh(size_t size) {
  int access = PROT_READ | PROT_WRITE;
  char *start = mmap(NULL, pages(size) + page, access, MAP_PRIVATE | MAP_ANON, -1, 0);
  assert(start != MAP_FAILED && !mprotect(start + pages(size), page, PROT_NONE));
  return start + pages(size) - size - is_odd;
}
static void drop(char *array, size_t size) {
  munmap(array + is_odd + size - pages(size), pages(size) + page);
}
#else
static void *fresh(size_t size) { return (char *)malloc(size + 1) + is_odd; }
static void drop(char *array, size_t size) { (void)size, free(array - is_odd); }
#endif
void *receive(size_t size) {
  void *array = fresh(size);
  assert(fread(array, 1, size, stdin) == size);
  return array;
}
void send(void *array, size_t size) {
  assert(fwrite(array, 1, size, stdout) == size);
  drop(array, size);
}
"""


def build(text, *libraries, compiler=HOST.compiler):
    """A program of `text`, which comes after the libraries' headers."""
    folder = libraries[0].header.parent
    includes = "".join(f'#include "{library.header}"\n' for library in libraries)
    (folder / "caller.c").write_text(PRELUDE + includes + text)
    files = [file for library in libraries for file in (library.source, library.kernels)]
    command = [*compiler, "-std=c11", *WARNINGS, "caller.c", *files, "-lm", "-o", "caller"]
    run(command, cwd=folder)
    return folder / "caller"


def run(command, **options):
    """The output of a command that succeeds, with nothing on stderr."""
    # A program that a test has built is given by its path.
    if isinstance(name := command[0], str) and "/" not in name:
        programs.require(name)
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert not done.returncode and not done.stderr, (done.stderr or done.stdout).decode(
        errors="replace"
    )
    return done.stdout


def run_main(body, *libraries, before="", system=HOST):
    program = build(
        f"{before}\nint main(void) {{\n{body}\n}}\n", *libraries, compiler=system.compiler
    )
    return run([*system.runner, program], cwd=program.parent, stdin=subprocess.DEVNULL).decode()


def results_of(library, calls, system=HOST):
    """Makes calls on one instance. Each is a procedure, sizes, arguments and results like its own.

    It checks that the arguments stay as they were, and that a call without sizes allocates nothing.
    """
    name, path = library.name, f'"{library.weights}"' if library.weights else "NULL"
    lines = [f"{name}_t *m = {name}_create({path});", "assert(m);"]
    given, expected = [], []
    for procedure, sizes, arguments, like in calls:
        inputs, outputs = ([*map(_plain, jax.tree.leaves(x))] for x in (arguments, like))
        arrays = [*inputs, *outputs]
        listed = ", ".join(["m", *map(str, sizes), *(f"a{i}" for i in range(len(arrays)))])
        lines += [
            "{",
            *(
                f"void *a{i} = {'receive' if i < len(inputs) else 'fresh'}({x.nbytes});"
                for i, x in enumerate(arrays)
            ),
            "allocations = 0;",
            f"if ({name}_{procedure}({listed})) fputs({name}_last_error(m)->message, stderr);",
            "" if sizes else "assert(allocations == 0);",
            *(f"send(a{i}, {x.nbytes});" for i, x in enumerate(arrays)),
            "is_odd = !is_odd;",
            "}",
        ]
        given += inputs
        expected.append((inputs, outputs))
    body = "\n".join(["count_allocations();", *lines, f"{name}_destroy(m);"])
    text = f"{_CALLER}{ALLOCATIONS}\nint main(void) {{\n{body}\n}}\n"
    program, results = build(text, library, compiler=system.compiler), []
    # Node's WASI does not wait for a pipe.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(b"".join(x.tobytes() for x in given))
        stdin.seek(0)
        data = run([*system.runner, program], stdin=stdin)
    for inputs, outputs in expected:
        found = []
        for x in (*inputs, *outputs):
            found.append(np.frombuffer(data[: x.nbytes], x.dtype).reshape(x.shape))
            data = data[x.nbytes :]
        assert [x.tobytes() for x in found[: len(inputs)]] == [x.tobytes() for x in inputs]
        results.append(found[len(inputs) :])
    return results


def from_c(folder, function, *args, **options):
    """A function's results from C, and those from JAX."""
    expected = jax.jit(function)(*args)
    library = ij.export_c(function, *args, path=folder / "model", **options)
    system = SYSTEMS.get(options.get("target"), HOST)
    (actual,) = results_of(library, [("main", (), args, expected)], system)
    return actual, [*map(_plain, jax.tree.leaves(expected))]


def _plain(x):
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else jax.numpy.asarray(x))
