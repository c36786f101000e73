/* AVX2: 32 bytes a vector. A shuffle looks up 16 entries, so a map of 128 is a tree of eight. */
#include "stages.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define TARGET __attribute__((target("avx2,bmi,bmi2,popcnt")))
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

TARGET INLINE Bytes look_up_half(const __m256i *rows, Bytes bytes) {
    __m256i found[4], odd = _mm256_slli_epi16(bytes, 3);
    for (int row = 0; row < 4; row++) found[row] = _mm256_shuffle_epi8(rows[row], bytes);
    return _mm256_blendv_epi8(_mm256_blendv_epi8(found[0], found[1], odd), _mm256_blendv_epi8(found[2], found[3], odd),
                              _mm256_slli_epi16(bytes, 2));
}

TARGET INLINE Bytes map_bytes(const Map *map, Bytes bytes) {
    /* Letters all lie in the upper half, and the ids of most alphabets in the lower. */
    const __m256i is_upper = _mm256_add_epi8(bytes, bytes);
    const int uppers = _mm256_movemask_epi8(is_upper);
    if (uppers == -1) return look_up_half(map->rows + 4, bytes);
    const __m256i lower = look_up_half(map->rows, bytes);
    return uppers ? _mm256_blendv_epi8(lower, look_up_half(map->rows + 4, bytes), is_upper) : lower;
}

TARGET INLINE Bytes reversed(Bytes bytes) {
    static const uint8_t within_halves[16] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    bytes = _mm256_shuffle_epi8(bytes, load_twice(within_halves));
    return _mm256_permute2x128_si256(bytes, bytes, 1);
}

TARGET INLINE uint64_t equal_bits(Bytes bytes, char value) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(value)));
}

TARGET INLINE void store_vector(__m256i *out, __m256i vector, bool streams) {
    if (streams) _mm256_stream_si256(out, vector); else _mm256_storeu_si256(out, vector);
}

TARGET INLINE void store_widened(void *out, Bytes values, int item_size, bool streams) {
    __m256i *vectors = out;
    if (item_size == 1) {
        store_vector(vectors, values, streams);
        return;
    }
    /* A shuffle widens at twice the rate of the instructions made for it. A negative index gives zero. */
    __m256i halves[2] = {_mm256_permute2x128_si256(values, values, 0), _mm256_permute2x128_si256(values, values, 0x11)};
    __m256i first = item_size == 8   ? _mm256_setr_epi64x(-256, -255, -254, -253)
                    : item_size == 4 ? _mm256_setr_epi32(-256, -255, -254, -253, -252, -251, -250, -249)
                                     : _mm256_setr_epi16(-256, -255, -254, -253, -252, -251, -250, -249, -248, -247, -246, -245, -244, -243, -242, -241);
    for (int half = 0; half < 2; half++)
        for (int done = 0; done < 16; done += LANES / item_size) {
            __m256i step = item_size == 8 ? _mm256_set1_epi64x(done) : _mm256_set1_epi32(done);
            store_vector(vectors++, _mm256_shuffle_epi8(halves[half], _mm256_or_si256(first, step)), streams);
        }
}

TARGET INLINE void store_signed(int64_t *out, const int8_t *bytes, bool streams) {
    for (int i = 0; i < 8; i++) {
        int32_t four;
        memcpy(&four, bytes + 4 * i, sizeof four);
        store_vector((__m256i *)out + i, _mm256_cvtepi8_epi64(_mm_cvtsi32_si128(four)), streams);
    }
}

/* For fates.h. Packing works within each half of a vector. */
#define CELL_OF_WORD(vector, word) (16 * ((word) / 4) + 4 * (vector) + (word) % 4)

TARGET INLINE Bytes words_below(const void *words, int32_t limit) {
    __m256i parts[4];
    for (int i = 0; i < 4; i++) parts[i] = _mm256_cmpgt_epi32(_mm256_set1_epi32(limit), ((const Bytes *)words)[i]);
    return _mm256_packs_epi16(_mm256_packs_epi32(parts[0], parts[1]), _mm256_packs_epi32(parts[2], parts[3]));
}

#include "loops.h"

static bool available(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}
const Isa isa_avx2 = {"avx2", available, LOOPS};
#endif
