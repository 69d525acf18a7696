/* Which vectors this processor runs. Clang on Windows cannot link __builtin_cpu_supports. */
#ifdef __x86_64__
#include <cpuid.h>

#define HAS(bits, wanted) (((bits) & (wanted)) == (wanted))
/* Bits of XCR0, which say that the system saves those registers. */
#define SAVES_AVX 0x06
#define SAVES_AVX512 0xe6

static int widest_vectors(void) {
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !HAS(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!HAS(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !HAS(b, bit_AVX2)) return 0;
    return 1 + (HAS(saved, SAVES_AVX512) && HAS(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW));
}
#else
#define widest_vectors() 0
#endif
