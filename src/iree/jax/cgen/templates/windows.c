
/* The kernels use two symbols of Microsoft's runtime, which MinGW's lacks. */
#ifdef __MINGW32__
__attribute__((selectany)) int _fltused = 1;
__asm__(".section .text$__chkstk,\"xr\"\n.linkonce discard\n.globl __chkstk\n"
        "__chkstk: jmp ___chkstk_ms\n.text");
#endif
