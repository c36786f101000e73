/* Part of split: the passes of regular expressions, and the prefix. PatternTables in ../tables.py has the layout.
 *
 * A pass changes the symbols in place. It sets WORD_START where it cuts, and puts the separator where it removes. */
#include "model.h"

typedef struct { int32_t backward, backward_states, forward, forward_states; } Pass;

/* What stands for a first byte without its later ones. */
#define INVALID_BYTE 0xDC80

INLINE int32_t letter_class(const Tables *tables, int32_t symbol) {
    return tables->split.patterns.letter_classes[LESSER(symbol & SYMBOL, tables->letter_count)];
}

/* Under ByteLevel, the class of the first of `size` symbols, which is a byte that is not ASCII. */
static int32_t class_of_byte(const Tables *tables, const int32_t *symbols, size_t size) {
    int32_t lead = letter_class(tables, symbols[0]) - BYTE_CLASSES;
    if (lead < 0xC0) return LATER_BYTE;
    size_t width = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    int32_t point = lead & (0x7F >> width);
    for (size_t at = 1; at < width; at++) {
        int32_t byte = at < size ? letter_class(tables, symbols[at]) - BYTE_CLASSES : 0;
        if (byte >> 6 != 2) return tables->split.patterns.point_classes[INVALID_BYTE];
        point = point << 6 | (byte & 0x3F);
    }
    return tables->split.patterns.point_classes[LESSER(point, 0x10FFFF)];
}

/* Each step waits for the one before, so `has_cuts` is a constant: the first pass need not look for any. */
INLINE int32_t run_pass(const Tables *shared, Pass pass, int32_t *restrict symbols, size_t count, int32_t *restrict rows,
                        bool has_cuts) {
    const int32_t *classes = shared->split.patterns.letter_classes, *traits = shared->split.traits;
    const int32_t *backward = shared->split.patterns.transitions + pass.backward;
    const int32_t *forward = shared->split.patterns.transitions + pass.forward;
    const int32_t letters = shared->letter_count, separator = letters - 2;
    uint32_t state = 0;
    for (size_t at = count; at--;) {
        int32_t kind = classes[LESSER(symbols[at] & SYMBOL, letters)];
        if (__builtin_expect(kind >= BYTE_CLASSES, 0)) kind = class_of_byte(shared, symbols + at, count - at);
        const int32_t *row = backward + kind * pass.backward_states;
        /* Keeps the compiler from adding the state to the row's number, which would lengthen the wait. */
        __asm__("" : "+r"(row));
        state = (uint32_t)row[state];
        rows[at] = (int32_t)state * pass.forward_states;
        if (has_cuts) state &= -(uint32_t)!(symbols[at] & WORD_START);
    }
    int32_t raised = 0;
    state = 0;
    for (size_t at = 0; at < count; at++) {
        int32_t symbol = symbols[at];
        if (has_cuts) state &= -(uint32_t)!(symbol & WORD_START);
        const int32_t *row = forward + rows[at];
        __asm__("" : "+r"(row));
        uint32_t transition = (uint32_t)row[state];
        state = transition >> STATE_SHIFT;
        symbols[at] = symbol | (int32_t)(transition & CUTS) * WORD_START;
        if (transition & REMOVES) {
            symbols[at] = separator;
            if (!(traits[symbol & SYMBOL] & STRIPPABLE)) raised = LOST;
        }
    }
    return raised;
}

/* Copies the symbols to `out`, which has room for twice as many. */
static void insert_prefixes(const Tables *tables, const Stream *symbols, Stream *out) {
    const PrefixTables prefix = tables->split.prefix;
    const int32_t separator = tables->letter_count - 2;
    size_t count = 0;
    bool follows_letter = false;
    for (size_t at = 0; at < symbols->count; at++) {
        int32_t letter = symbols->values[at] & SYMBOL, start = symbols->values[at] & WORD_START;
        bool is_first = symbols->spans ? !symbols->spans[at].begin : !at;
        letter = letter == prefix.space ? prefix.letter : letter;
        if ((start || !follows_letter) && letter < separator && letter != prefix.letter &&
            (prefix.scheme == PREFIX_ALWAYS || (prefix.scheme == PREFIX_FIRST && is_first))) {
            if (symbols->spans) out->spans[count] = symbols->spans[at];
            out->values[count++] = prefix.letter | start;
            start = 0;
        }
        if (symbols->spans) out->spans[count] = symbols->spans[at];
        out->values[count++] = letter | start;
        follows_letter = letter < separator;
    }
    out->count = count;
}

static int32_t run_passes(const Tables *tables, size_t first, size_t end, Stream *symbols, int32_t *scratch) {
    int32_t raised = 0, uncut = tables->split.patterns.uncut_letters;
    if (uncut && skip_below(symbols->values, 0, symbols->count, uncut) == symbols->count) return 0;
    for (size_t number = first; number < end; number++) {
        Pass pass;
        memcpy(&pass, tables->split.patterns.passes + 4 * number, sizeof pass);
        raised |= number ? run_pass(tables, pass, symbols->values, symbols->count, scratch, true)
                         : run_pass(tables, pass, symbols->values, symbols->count, scratch, false);
    }
    return raised;
}

int32_t apply_patterns(const Tables *tables, Stream *symbols, const Stream *room) {
    size_t passes = tables->split.patterns.passes_count / 4;
    if (!tables->split.prefix.scheme) return run_passes(tables, 0, passes, symbols, room->values);
    size_t earlier = (size_t)tables->split.prefix.earlier_passes, half = 2 * symbols->count;
    int32_t raised = run_passes(tables, 0, earlier, symbols, room->values);
    Stream prefixed = {room->values + half, symbols->spans ? room->spans + half : NULL, 0};
    insert_prefixes(tables, symbols, &prefixed);
    *symbols = prefixed;
    return raised | run_passes(tables, earlier, passes, symbols, room->values);
}
