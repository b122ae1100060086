/* The Kalman filter of ../kalman.py on a Cortex-M4F, with no operating system and no heap.
 *
 *   iree-jax export examples/kalman.py:Kalman --format c --target cortex-m --self-test -o out/kalman
 *   arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -Os -Iout -nostartfiles -Wl,-z,noexecstack \
 *     -T examples/bare_metal/board.ld examples/bare_metal/board.c examples/bare_metal/main.c \
 *     out/kalman.c out/kalman_kernels.o -lm -o kalman.elf
 *   qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel kalman.elf
 */
#include "board.h"
#include "kalman.h"

static void print_number(int number) {
  if (number < 0) board_print("-");
  if (number < 0) number = -number;
  if (number >= 10) print_number(number / 10);
  board_print((char[]){(char)('0' + number % 10), 0});
}

static int track(kalman_t *tracker) {
  float estimate[4];
  for (int tick = 0; tick < 200; tick++) {
    float measured[2] = {0.205f * (float)tick, -0.105f * (float)tick};
    if (kalman_step(tracker, measured, estimate)) return 1;
  }
  board_print("The velocity is (");
  print_number((int)(10 * estimate[2]));
  board_print(", ");
  print_number((int)(10 * estimate[3]));
  board_print(") dm/s.\n");
  return 0;
}

int main(void) {
  kalman_error_t error;
  kalman_t *tracker = kalman_create_from_file(NULL, &error);
  if (!tracker) {
    board_print(error.message);
    return 1;
  }
  if (kalman_self_test(tracker) || track(tracker)) {
    board_print(kalman_last_error(tracker)->message);
    return 1;
  }
  board_print("The self-test passed. The stack took ");
  print_number((int)board_stack_used());
  board_print(" bytes.\n");
  return 0;
}
