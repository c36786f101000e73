/* AVX2: 32 bytes a vector. A shuffle looks up 16 entries, so a map of 128 is a tree of eight. */
#include "stages.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,bmi,bmi2")))
#define LANES 32
typedef __m256i Bytes;
typedef __m256i Set;
typedef struct { __m256i rows[8]; } Map;

TARGET INLINE __m256i load_twice(const uint8_t *row) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)row));
}

TARGET INLINE Bytes load_bytes(const uint8_t *bytes) { return _mm256_loadu_si256((const __m256i *)bytes); }
TARGET INLINE Set load_set(const ByteSet *set) { return load_twice(set->rows); }

TARGET INLINE size_t first_outside(Set set, Bytes bytes) {
    const __m256i bits = _mm256_set1_epi64x((int64_t)0x8040201008040201u);
    __m256i high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(7));
    /* A shuffle gives zero for a byte above 127, which is in no set. */
    __m256i found = _mm256_and_si256(_mm256_shuffle_epi8(set, bytes), _mm256_shuffle_epi8(bits, high));
    return _tzcnt_u32((uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(found, _mm256_setzero_si256())));
}

TARGET INLINE Map load_map(const ByteMap *map) {
    Map loaded;
    for (int row = 0; row < 8; row++) loaded.rows[row] = load_twice(map->narrow + 16 * row);
    return loaded;
}

TARGET INLINE Bytes map_bytes(const Map *map, Bytes bytes) {
    __m256i found[8];
    for (int row = 0; row < 8; row++) found[row] = _mm256_shuffle_epi8(map->rows[row], bytes);
    for (int half = 4, shift = 1; half; half /= 2, shift++) {
        __m256i upper = _mm256_slli_epi16(bytes, shift);
        for (int row = 0; row < half; row++) found[row] = _mm256_blendv_epi8(found[row], found[row + half], upper);
    }
    return found[0];
}

TARGET INLINE void store_widened(void *out, Bytes values, int item_size) {
    __m256i *vectors = out;
    if (item_size == 1) {
        _mm256_storeu_si256(vectors, values);
        return;
    }
    __m128i halves[2] = {_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1)};
    for (int half = 0; half < 2; half++) {
        __m128i part = halves[half];
        if (item_size == 2) {
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi16(part));
        } else if (item_size == 4) {
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi32(part));
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi32(_mm_srli_si128(part, 8)));
        } else {
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi64(part));
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi64(_mm_srli_si128(part, 4)));
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi64(_mm_srli_si128(part, 8)));
            _mm256_storeu_si256(vectors++, _mm256_cvtepu8_epi64(_mm_srli_si128(part, 12)));
        }
    }
}

#include "loops.h"

static bool available(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}
const Isa isa_avx2 = {"avx2", available, all_in_set, map_prefix, place_range};
#endif
