"""Callbacks as function pointers, prints through a hook, and a library that CMake installs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

import iree.jax as ij

from c_programs import ALLOCATIONS, WARNINGS, run, run_main
from helpers import normal
from systems import needs

GAIN, X = normal(2, 3), np.float32([1, -2, 3])


def project(wanted, limit):
    return np.clip(wanted, -limit, limit)


def report(command):
    pass


class Controller(ij.Program):
    integral = jnp.zeros(3)

    def step(self, error=ij.like(X)):
        """Returns the next command.

        It is */ limited.
        """
        self.integral += error
        wanted = GAIN @ self.integral
        command = jax.pure_callback(project, wanted, wanted, limit=jnp.float32(1))
        io_callback(report, None, command)
        return command


PROJECT = """
static int project(void *calls, const float *wanted, const float *limit, float *out) {
  for (int i = 0; i < MODEL_PROJECT_OUT_SIZE; i++)
    out[i] = wanted[i] > *limit ? *limit : wanted[i] < -*limit ? -*limit : wanted[i];
  return ++*(int *)calls == 2 ? -5 : 0;
}
"""
STEPS = """
  float error[MODEL_STEP_ERROR_SIZE] = {0.1f, -0.2f, 0.3f}, command[MODEL_STEP_OUT_SIZE] = {7, 7};
  int calls = 0;
  model_t *m = model_create(WEIGHTS);
  for (int i = 0; i < 4; i++) {
    int status = model_step(m, error, command);
    if (status) printf("%d %s\\n", status == MODEL_ERROR_CALLBACK, model_last_error(m)->message);
    printf("%.4f %.4f\\n", command[0], command[1]);
    model_set_project(m, project, &calls);
  }
  model_destroy(m);
"""


def expected_steps():
    controller = Controller()
    first, second = ("{:.4f} {:.4f}".format(*controller.step(X / 10)) for _ in range(2))
    assert first == "{:.4f} {:.4f}".format(*project(GAIN @ X / 10, 1))
    unset = "1 The callback project is not set. See model_set_project."
    return [unset, "7.0000 7.0000", first, "1 The callback project returned -5.", first, second]


def test_a_failed_callback_leaves_the_state_and_the_results(tmp_path):
    library = ij.export_c(Controller, path=tmp_path / "model")
    printed = run_main(STEPS, library, before=f"#define WEIGHTS NULL\n{PROJECT}")
    assert printed.splitlines() == expected_steps()
    assert " * Returns the next command.\n *\n * It is * / limited.\n" in library.header.read_text()


def test_a_call_with_a_callback_allocates_nothing(tmp_path):
    library = ij.export_c(Controller, path=tmp_path / "model")
    body = """
      float error[MODEL_STEP_ERROR_SIZE] = {1}, command[MODEL_STEP_OUT_SIZE];
      int calls = 2;
      count_allocations();
      model_t *m = model_create(NULL);
      model_set_project(m, project, &calls);
      long at_creation = allocations;
      for (int i = 0; i < 3; i++) assert(!model_step(m, error, command));
      printf("%d %ld %d", at_creation > 0, allocations - at_creation, calls);
      model_destroy(m);
    """
    assert run_main(body, library, before=ALLOCATIONS + PROJECT) == "1 0 5"


@needs("cmake", "cc")
def test_a_controller_builds_against_the_installed_package_after_it_has_moved(tmp_path):
    source, app = tmp_path / "the source", tmp_path / "app"
    ij.export_c(Controller, path=source / "generated/model", weights="external")
    head = "cmake_minimum_required(VERSION 3.16)\nproject(p C)\n"
    own_export = "install(TARGETS model EXPORT own)\ninstall(EXPORT own DESTINATION own)\n"
    (source / "CMakeLists.txt").write_text(
        f"{head}include(generated/model.cmake)\nmodel_install()\n"
    )
    app.mkdir()
    (app / "CMakeLists.txt").write_text(
        f"""{head}find_package(model REQUIRED)
        add_executable(app app.c)
        target_compile_options(app PRIVATE {" ".join(WARNINGS)})
        target_compile_definitions(app PRIVATE WEIGHTS="${{MODEL_WEIGHTS}}")
        target_link_libraries(app model::model)
        """
    )
    (app / "app.c").write_text(
        f"#include <stdio.h>\n#include <model.h>\n{PROJECT}int main(void) {{{STEPS}}}\n"
    )
    run(["cmake", "-B", "build", f"-DCMAKE_INSTALL_PREFIX={tmp_path}/first"], cwd=source)
    run(["cmake", "--build", "build", "--target", "install"], cwd=source)
    (source / "CMakeLists.txt").write_text(f"{head}include(generated/model.cmake)\n{own_export}")
    run(["cmake", "-B", "build"], cwd=source)
    source.rename(tmp_path / "gone")
    (tmp_path / "first").rename(tmp_path / "a prefix")
    run(["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/a prefix"], cwd=app)
    run(["cmake", "--build", "build"], cwd=app)
    assert run([app / "build/app"]).decode().splitlines() == expected_steps()


def test_a_callback_gets_its_dynamic_sizes_and_a_self_test_uses_it(tmp_path):
    def ends(x):
        return x[:, 0] - x[:, -1]

    def run_ends(x):
        return 2 * jax.pure_callback(ends, jax.ShapeDtypeStruct(x.shape[:1], x.dtype), x)

    rows = ij.like(normal(2, 3), shape="n, _")
    library = ij.export_c(run_ends, rows, path=tmp_path / "m", self_test=True)
    before = """static int ends(void *context, int64_t n, const float *x, float *out) {
      for (int64_t i = 0; i < n; i++) out[i] = x[M_ENDS_X_DIM1 * i] - x[3 * i + 2];
      return context != NULL;
    }"""
    body = """
      float x[M_MAIN_X_SIZE(2)] = {1, 2, 4, 9, 0, 1}, out[M_MAIN_OUT_SIZE(2)];
      m_t *m = m_create(NULL);
      m_set_ends(m, ends, NULL);
      assert(!m_self_test(m) && !m_main(m, 2, x, out) && sizeof x == 24);
      printf("%g %g", out[0], out[1]);
      m_destroy(m);
    """
    assert run_main(body, library, before=before) == "-6 16"


def test_prints_go_to_the_hook(tmp_path):
    def noisy(x):
        jax.debug.print('é "%s" {} {:+.2f} {}', x / 4, x[0], {"a": x > 0})
        jax.debug.print("{} {}", jnp.int8(-128) * (x[:1] > 0), (x[0] - 2j).astype("c8"))
        jax.debug.print("{} {}", jnp.arange(2000).reshape(2, -1) * (x[0] > 0), x.astype("f2"))
        lax.fori_loop(0, 2, lambda i, _: jax.debug.print("step {}", i), None)
        return -x

    before = "static void show(void *file, const char *text) { fputs(text, file); }"
    body = """
      float x[] = {1, -2, 3};
      m_t *m = m_create(NULL);
      assert(!m_main(m, x, (float[3]){0}));
      m_set_print(m, show, stdout);
      assert(!m_main(m, x, x) && x[1] == 2);
      m_destroy(m);
    """
    assert run_main(body, ij.export_c(noisy, X, path=tmp_path / "m"), before=before) == (
        "é \"%s\" [0.25 -0.5 0.75] +1.00 {'a': [True False True]}\n[-128] 1-2j\n"
        "[[0 1 2 ... 997 998 999] [1000 1001 1002 ... 1997 1998 1999]] [1 -2 3]\nstep 0\nstep 1\n"
    )
