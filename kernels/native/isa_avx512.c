/* AVX-512 with VBMI: 64 bytes a vector, and one permute looks up all 128 entries of a map. */
#include "stages.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,bmi,bmi2,popcnt")))
#define LANES 64
typedef __m512i Bytes;
typedef __m512i Set;
typedef struct { __m512i low, high; } Map;

TARGET INLINE Bytes load_bytes(const uint8_t *bytes) { return _mm512_loadu_si512(bytes); }

TARGET INLINE Set load_set(const ByteSet *set) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)set->rows));
}

TARGET INLINE size_t first_outside(Set set, Bytes bytes) {
    const __m512i bits = _mm512_set1_epi64((int64_t)0x8040201008040201u);
    __m512i high = _mm512_and_si512(_mm512_srli_epi16(bytes, 4), _mm512_set1_epi8(7));
    /* A shuffle gives zero for a byte above 127, which is in no set. */
    return _tzcnt_u64(_mm512_testn_epi8_mask(_mm512_shuffle_epi8(set, bytes), _mm512_shuffle_epi8(bits, high)));
}

TARGET INLINE Map load_map(const ByteMap *map) {
    return (Map){load_bytes(map->narrow), load_bytes(map->narrow + 64)};
}

TARGET INLINE Bytes map_bytes(const Map *map, Bytes bytes) {
    return _mm512_permutex2var_epi8(map->low, bytes, map->high);
}

TARGET INLINE Bytes reversed(Bytes bytes) {
    const __m512i within_lanes = _mm512_broadcast_i32x4(_mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
    bytes = _mm512_shuffle_epi8(bytes, within_lanes);
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(6, 7, 4, 5, 2, 3, 0, 1), bytes);
}

TARGET INLINE uint64_t equal_bits(Bytes bytes, char value) { return _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(value)); }

TARGET INLINE void store_vector(__m512i *out, __m512i vector, bool streams) {
    if (streams) _mm512_stream_si512(out, vector); else _mm512_storeu_si512(out, vector);
}

TARGET INLINE void store_widened(void *out, Bytes values, int item_size, bool streams) {
    __m512i *vectors = out;
    if (item_size == 1) {
        store_vector(vectors, values, streams);
    } else if (item_size == 2) {
        store_vector(vectors, _mm512_cvtepu8_epi16(_mm512_castsi512_si256(values)), streams);
        store_vector(vectors + 1, _mm512_cvtepu8_epi16(_mm512_extracti64x4_epi64(values, 1)), streams);
    } else {
        __m128i quarters[4] = {_mm512_castsi512_si128(values), _mm512_extracti32x4_epi32(values, 1),
                               _mm512_extracti32x4_epi32(values, 2), _mm512_extracti32x4_epi32(values, 3)};
        for (int quarter = 0; quarter < 4; quarter++) {
            __m128i part = quarters[quarter];
            if (item_size == 4) {
                store_vector(vectors++, _mm512_cvtepu8_epi32(part), streams);
            } else {
                store_vector(vectors++, _mm512_cvtepu8_epi64(part), streams);
                store_vector(vectors++, _mm512_cvtepu8_epi64(_mm_srli_si128(part, 8)), streams);
            }
        }
    }
}

TARGET INLINE void store_signed(int64_t *out, const int8_t *bytes, bool streams) {
    for (int i = 0; i < 8; i++)
        store_vector((__m512i *)out + i, _mm512_cvtepi8_epi64(_mm_loadl_epi64((const __m128i *)(bytes + 8 * i))), streams);
}

/* For fates.h, whose flags are bits here. */
typedef uint64_t Flags;
#define CELL_OF_WORD(vector, word) (16 * (vector) + (word))
#define BYTES_ABOVE(bytes, value) _mm512_cmpgt_epi8_mask((Bytes)(bytes), _mm512_set1_epi8(value))
#define CHOOSE_BYTES(flags, yes, no) (Lanes) _mm512_mask_mov_epi8((Bytes)(no), flags, (Bytes)(yes))
#define bits_of(flags) (flags)

TARGET INLINE Flags words_below(const void *words, int32_t limit) {
    __mmask16 parts[4];
    for (int i = 0; i < 4; i++) parts[i] = _mm512_cmpgt_epi32_mask(_mm512_set1_epi32(limit), ((const Bytes *)words)[i]);
    return _mm512_kunpackd(_mm512_kunpackw(parts[3], parts[2]), _mm512_kunpackw(parts[1], parts[0]));
}

TARGET INLINE void store_chosen(int64_t *out, const int32_t *ids, Flags keeps, int32_t other, bool streams) {
    for (int i = 0; i < 8; i++)
        store_vector((__m512i *)out + i, _mm512_mask_cvtepi32_epi64(_mm512_set1_epi64(other), (__mmask8)(keeps >> 8 * i), _mm256_loadu_si256((const __m256i *)ids + i)), streams);
}

#include "loops.h"

static bool available(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("bmi2");
}
const Isa isa_avx512 = {"avx512", available, LOOPS};
#endif
