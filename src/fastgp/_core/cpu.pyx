"""What this processor can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define fastgp_has_avx2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define fastgp_has_avx512 (__builtin_cpu_supports("avx512f") && \
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    #else
    #define fastgp_has_avx2 0
    #define fastgp_has_avx512 0
    #endif
    """
    bint fastgp_has_avx2, fastgp_has_avx512


def supported():
    """The instruction sets that can run here, slowest first."""
    levels = {"baseline": True, "avx2": fastgp_has_avx2, "avx512": fastgp_has_avx512}
    return [level for level, present in levels.items() if present]
