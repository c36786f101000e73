/* The draws of __init__.py, for C. Each is a function of a sample's number and a purpose's key. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* SplitMix64's output at `counter`. */
static inline uint64_t mixed(uint64_t counter, uint64_t key) {
    uint64_t bits = counter * UINT64_C(0x9E3779B97F4A7C15) + key;
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

static inline int64_t below(uint64_t counter, uint64_t key, int64_t limit) { return (int64_t)(mixed(counter, key) >> 1) % limit; }

static inline bool flips(uint64_t counter, uint64_t key, double probability) {
    return below(counter, key, INT64_C(1) << 53) < (int64_t)__builtin_rint(probability * 0x1p53);
}
