MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(board_reset)

SECTIONS {
  /* The kernels are position-independent, so their tables are in .data.rel.ro and .got. */
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data.rel.ro*) *(.got*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss : { *(.bss*) *(COMMON) bss_end = .; } > RAM
  data_in_flash = LOADADDR(.data);
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
