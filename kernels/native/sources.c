/* Texts that cannot be tokenized where they lie: minus strands, and rows of stored ids. */
#include "stages.h"

static const ByteSet ascii = {{255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255}};

#define FOUR(n) n, n + 1, n + 2, n + 3
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define BELOW_128 {SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)}
const ByteMap same_ids = {BELOW_128, BELOW_128, true};

bool turn_minus_strands(const Isa *isa, Text *texts, size_t count, const bool *minus, const uint8_t *complement,
                        Buffer *storage) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += minus[i] ? texts[i].size : 0;
    *storage = take_buffer(total);
    uint8_t *out = storage->memory;
    ByteMap map = {.fits_bytes = true};
    for (int byte = 0; byte < 128; byte++) map.narrow[byte] = complement[byte];
    for (Text *text = texts; out && text < texts + count; text++) {
        if (!minus[text - texts]) continue;
        if (isa->all_in_set(&ascii, text->bytes, text->size)) isa->map_reversed(&map, text->bytes, text->size, out);
        else for (size_t at = 0; at < text->size; at++) out[at] = complement[text->bytes[text->size - 1 - at]];
        text->bytes = out;
        out += text->size;
    }
    return out != NULL;
}

#define WIDEN(type) for (size_t at = 0; at < size; at++) out[at] = (int32_t)((const type *)ids)[at]

/* No id is negative, so signed and unsigned types read alike. */
static void widen(const void *restrict ids, size_t size, int item_size, int32_t *restrict out) {
    if (item_size == 1) WIDEN(uint8_t);
    else if (item_size == 2) WIDEN(uint16_t);
    else if (item_size == 4) WIDEN(uint32_t);
    else WIDEN(uint64_t);
}

bool adopt_ids(const Isa *isa, Text *texts, size_t count, int item_size, Buffer *storage) {
    size_t total = 0;
    for (Text *text = texts; text < texts + count; text++) {
        /* Small ids in single bytes are a text whose bytes map to themselves, which needs no copy. */
        bool is_direct = !text->size || (item_size == 1 && isa->all_in_set(&ascii, text->bytes, text->size));
        text->tokens = (Stream){NULL, NULL, is_direct ? text->size : 0};
        text->flags = 0;
        total += text->size - text->tokens.count;
    }
    *storage = take_buffer(total * sizeof(int32_t));
    int32_t *out = storage->memory;
    for (Text *text = texts; out && text < texts + count; text++) {
        if (text->tokens.count == text->size) continue;
        text->tokens.count = text->size;
        if (isa->narrow(text->bytes, text->size, item_size, (uint8_t *)out)) {
            text->bytes = (const uint8_t *)out;
            out += (text->size + 3) / 4;
        } else {
            widen(text->bytes, text->size, item_size, text->tokens.values = out);
            out += text->size;
        }
    }
    return out != NULL;
}
