"""What this processor can run."""

# __builtin_cpu_supports would need a runtime library that clang-cl does not link.
cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>
    #define fastgp_xgetbv(low) __asm__ volatile("xgetbv" : "=a"(*(low)) : "c"(0) : "edx")
    #else
    #define __get_cpuid_count(...) 0
    #define fastgp_xgetbv(low)
    #endif
    """
    bint cpuid "__get_cpuid_count"(
        unsigned leaf, unsigned part, unsigned* a, unsigned* b, unsigned* c, unsigned* d
    )
    void saved_registers "fastgp_xgetbv"(unsigned* flags)

cdef unsigned BASICS = 1 << 12 | 1 << 27 | 1 << 28  # leaf 1: FMA, XGETBV, AVX
cdef unsigned AVX2 = 1 << 5, AVX512 = 1 << 16 | 1 << 17 | 1U << 31  # leaf 7: F, DQ, VL
cdef unsigned YMM = 0x06, ZMM = 0xE0  # the system must save these registers between threads


def supported():
    """The instruction sets that can run here, slowest first."""
    cdef unsigned _a, _d, features = 0, basics = 0, saved = 0
    levels = ["baseline"]
    if cpuid(1, 0, &_a, &features, &basics, &_d) and basics & BASICS == BASICS:
        saved_registers(&saved)
        if cpuid(7, 0, &_a, &features, &basics, &_d) and features & AVX2 and saved & YMM == YMM:
            levels.append("avx2")
            if features & AVX512 == AVX512 and saved & ZMM == ZMM:
                levels.append("avx512")
    return levels
