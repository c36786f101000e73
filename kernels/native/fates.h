/* The fates of a vector of tokens under masking, for objective_loops.h. */

/* What becomes of a token. Each but the first has a label. */
enum { UNCHOSEN, KEPT, REPLACED, MASKED };

/* Vectors for C's own operators, at any address. A comparison gives all ones or all zeros. */
#define WIDTH GREATER(LANES, 16)
typedef int8_t Lanes __attribute__((vector_size(WIDTH), aligned(1), may_alias));
typedef uint32_t Words __attribute__((vector_size(WIDTH), aligned(1), may_alias));
typedef int32_t Signed __attribute__((vector_size(WIDTH)));

/* The generator, for a number or a vector of them. It turns a position's `bits` into its draw. */
#define DRAW_STEP 0x9E3779B9u
#define SCRAMBLE(bits, second_key) \
    (bits = (bits ^ bits >> 16) * 0x7FEB352Du + (second_key), (bits ^ bits >> 15) * 0x846CA68Bu >> (32 - DRAW_BITS))

/* Conditions are all ones or all zeros. From `?:`, a compiler may make branches that it then cannot vectorize. */
#define CHOOSE(condition, yes, no) ((no) ^ (((yes) ^ (no)) & (condition)))

TARGET INLINE void stream_cells(int64_t *out, const int64_t *cells, size_t count) {
    for (size_t i = 0; i < count * sizeof *cells; i += LANES) store_widened((char *)out + i, load_bytes((const uint8_t *)cells + i), 1, true);
}

/* A truth for each of WIDTH cells. An instruction set with registers for that has its own. */
#ifndef BYTES_ABOVE
typedef Lanes Flags;
#define BYTES_ABOVE(bytes, value) ((bytes) > (int8_t)(value))
#define CHOOSE_BYTES CHOOSE

TARGET INLINE uint64_t bits_of(Flags flags) {
    uint64_t bits = 0;
    for (int i = 0; i < WIDTH; i += LANES) bits |= equal_bits(load_bytes((const uint8_t *)&flags + i), -1) << i;
    return bits;
}

/* Writes WIDTH ids, with `other` for those that it does not keep. */
TARGET INLINE void store_chosen(int64_t *restrict out, const int32_t *ids, Flags keeps, int32_t other, bool streams) {
    _Alignas(64) int64_t spare[WIDTH];
    int64_t *restrict cells = LANES > 1 && streams ? spare : out;
    for (int i = 0; i < WIDTH; i++) cells[i] = CHOOSE(((const int8_t *)&keeps)[i], ids[i], other);
    if (cells == spare) stream_cells(out, spare, WIDTH);
}
#endif

/* The draws of WIDTH cells fill four vectors, in the order from which an instruction set best makes flags. */
#ifndef CELL_OF_WORD
#define CELL_OF_WORD(vector, word) (4 * (word) + (vector))

/* Words are little-endian. */
TARGET INLINE Flags words_below(const Signed *words, int32_t limit) {
    Signed flags = {0};
    for (int byte = 0; byte < 4; byte++) flags |= (words[byte] < limit) & (int32_t)(255u << 8 * byte);
    return (Flags)flags;
}
#endif

/* The cells whose fate is at least KEPT, REPLACED and MASKED. */
typedef struct { Flags chosen, changed, masked; } Fates;

TARGET INLINE Words first_bits(int64_t position, uint64_t key) {
    Words cells;
    for (int word = 0; word < WIDTH / 4; word++) cells[word] = (uint32_t)CELL_OF_WORD(0, word);
    return (cells + (uint32_t)position) * DRAW_STEP + (uint32_t)key;
}

/* The fates of the next WIDTH cells, each from its own draw alone. */
TARGET INLINE Fates draw_fates(Words *next, uint64_t key, Thresholds thresholds) {
    Signed drawn[4];
    for (uint32_t vector = 0; vector < 4; vector++) {
        Words bits = *next + CELL_OF_WORD(vector, 0) * DRAW_STEP;
        drawn[vector] = (Signed)SCRAMBLE(bits, (uint32_t)(key >> 32));
    }
    *next += WIDTH * DRAW_STEP;
    return (Fates){(Flags)words_below(drawn, thresholds.chosen), (Flags)words_below(drawn, thresholds.replaced),
                   (Flags)words_below(drawn, thresholds.masked)};
}

#define ALL(value) ((Lanes){0} + (int8_t)(value))

TARGET INLINE Lanes as_bytes(Fates fates) {
    return CHOOSE_BYTES(fates.masked, ALL(MASKED), CHOOSE_BYTES(fates.changed, ALL(REPLACED), CHOOSE_BYTES(fates.chosen, ALL(KEPT), ALL(UNCHOSEN))));
}
