/* Arm's MPS2 board with a Cortex-M4F, as QEMU emulates it. */
#include <stddef.h>

/* To the debugger's console. */
void board_print(const char *text);

/* The most bytes of stack that have been in use. */
size_t board_stack_used(void);
