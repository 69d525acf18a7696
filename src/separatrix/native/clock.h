/* Seconds on a steady clock, without the GIL. Python's stable ABI has no such function. */
#ifdef _WIN32
#include <windows.h>
static inline double steady_seconds(void) {
    LARGE_INTEGER ticks, ticks_a_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_a_second);
    return (double)ticks.QuadPart / ticks_a_second.QuadPart;
}
#else
#include <time.h>
static inline double steady_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
#endif
