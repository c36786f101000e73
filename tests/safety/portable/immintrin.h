/* Stands in for the compiler's header on a CPU without AVX-512. SIMDe states the intrinsics in plain C. */
#include <stdlib.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* Without `target`, the compiler emits no AVX-512 of its own. */
#define target(instructions) unused
#define _tzcnt_u64(bits) ((bits) ? (size_t)__builtin_ctzll(bits) : 64)

/* What SIMDe 0.7 lacks. */
#ifndef _mm512_testn_epi8_mask
#define _mm512_testn_epi8_mask(a, b) (~_mm512_test_epi8_mask(a, b))
#endif
#define __mmask16 uint16_t
#define _mm512_kunpackw(high, low) ((uint32_t)(high) << 16 | (low))
#define _mm512_kunpackd(high, low) ((uint64_t)(high) << 32 | (low))
#ifndef _mm512_stream_si512
#define _mm512_stream_si512(out, vector) ((uintptr_t)(out) % 64 ? abort() : _mm512_storeu_si512(out, vector))
#endif
#define WIDENING(name, Byte, bits, From) \
    static inline __m512i name(From vector) { \
        union { __m512i all; int##bits##_t items[512 / bits]; } wide; \
        for (int i = 0; i < 512 / bits; i++) wide.items[i] = ((const Byte *)&vector)[i]; \
        return wide.all; \
    }
WIDENING(widen16, uint8_t, 16, __m256i) WIDENING(widen32, uint8_t, 32, __m128i) WIDENING(widen64, uint8_t, 64, __m128i)
WIDENING(widen_signed, int8_t, 64, __m128i)
#define _mm512_cvtepu8_epi16 widen16
#define _mm512_cvtepu8_epi32 widen32
#define _mm512_cvtepu8_epi64 widen64
#define _mm512_cvtepi8_epi64 widen_signed
