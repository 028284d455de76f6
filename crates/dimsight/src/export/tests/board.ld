/* QEMU's mps2-an386, a Cortex-M4. Its memory is initialized to zero. */
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .bss 0x20000000 : { *(.data*) *(.bss*) }
    stack_top = 0x20400000;
}
