// Only for a DLL, in place of a C runtime's startup code. It tells the loader where the
// thread-local variables are: the linker sorts their sections, called .tls$, between these two.
asm(R"(
  .section .tls, "dw"
  .p2align 6
first_local:
  .byte 0
  .section .tls$ZZZ, "dw"
last_local:
  .byte 0

  .data
  .globl _tls_index
  .p2align 2
_tls_index:
  .long 0

  .section .rdata, "dr"
  .globl _tls_used
  .p2align 3
_tls_used:
  .quad first_local, last_local, _tls_index, no_callbacks, 0
no_callbacks:
  .quad 0
  .text
)");
