#include "board.h"

#include <stdint.h>
#include <string.h>

/* From board.ld. */
extern uint8_t data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];

enum { semihosting_write = 0x04, semihosting_exit = 0x18, success = 0x20026, failure = 0x20023 };
enum { unused_stack = 0xa5 };

int main(void);
void board_reset(void);

static void ask_debugger(uint32_t request, uintptr_t argument) {
  register uint32_t r0 __asm__("r0") = request;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_debugger(semihosting_write, (uintptr_t)text); }

size_t board_stack_used(void) {
  const uint8_t *deepest = bss_end;
  while (*deepest == unused_stack) deepest++;
  return (size_t)(stack_top - deepest);
}

void board_reset(void) {
#ifdef __ARM_FP
  /* Turns the FPU on. */
  *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20;
  __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
  memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
  memset(data_end, 0, (size_t)(bss_end - data_end));
  memset(bss_end, unused_stack, (size_t)(stack_top - bss_end) - 256);
  ask_debugger(semihosting_exit, main() ? failure : success);
}

static void on_fault(void) {
  board_print("The processor has faulted.\n");
  ask_debugger(semihosting_exit, failure);
}

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {board_reset, on_fault, on_fault}};
