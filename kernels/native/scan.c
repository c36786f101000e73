/* scan: bytes to symbols. Ordinary bytes go at vector speed; this file steps over all the others. */
#include "stages.h"

typedef struct { int32_t point, size; } Character; /* `point` is -1 for a byte that is not valid UTF-8 */

INLINE bool is_continuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }

static Character character_at(const Text *text, size_t at) {
    static const int32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const Character invalid = {-1, 1};
    uint8_t lead = text->bytes[at];
    if (lead < 0x80) return (Character){lead, 1};
    int32_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || (size_t)size > text->size - at) return invalid;
    int32_t point = lead & (0x7F >> size);
    for (int32_t i = 1; i < size; i++) {
        uint8_t byte = text->bytes[at + i];
        if (!is_continuation(byte)) return invalid;
        point = point << 6 | (byte & 0x3F);
    }
    if (point < smallest[size] || point > 0x10FFFF || point >> 11 == 0xD800 >> 11) return invalid;
    return (Character){point, size};
}

static size_t range_of(const Tables *tables, int32_t point) {
    size_t low = 0, high = tables->scan.range_starts_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (tables->scan.range_starts[middle] <= point) low = middle; else high = middle;
    }
    return low;
}

static int32_t kind_after(const Tables *tables, const Text *text, size_t at) {
    int32_t point = at < text->size ? character_at(text, at).point : -1;
    return point < 0 ? 0 : tables->scan.range_kinds[range_of(tables, point)];
}

static int32_t kind_before(const Tables *tables, const Text *text, size_t at) {
    for (size_t size = 1; size <= 4 && size <= at; size++)
        if (!is_continuation(text->bytes[at - size]))
            return (size_t)character_at(text, at - size).size == size ? kind_after(tables, text, at - size) : 0;
    return 0;
}

static Match longest_added(const Tables *tables, const Text *text, size_t at) {
    Match best = {-1, 0};
    int32_t node = 0;
    for (size_t i = at; i < text->size && (node = child_of(tables->scan.added_trie, node, text->bytes[i])) >= 0; i++)
        if (tables->scan.added_trie[node].value >= 0)
            best = (Match){tables->scan.added_trie[node].value, (int32_t)(i - at + 1)};
    return best;
}

/* The entry of a matched token, or -1 if its neighbours reject it. */
static int32_t added_entry(const Tables *tables, const Text *text, size_t at, Match match) {
    int32_t rules = tables->scan.added_rules[match.value], entry = tables->scan.added_entries[match.value];
    if (!rules) return entry;
    int32_t before = kind_before(tables, text, at), after = kind_after(tables, text, at + match.length);
    if (rules & SINGLE_WORD && (before | after) & WORD_CHARACTER) return -1;
    int32_t stripped = (rules & STRIPS_LEFT ? before : 0) | (rules & STRIPS_RIGHT ? after : 0);
    return stripped & SPACE_CHARACTER ? entry | tables->scan.stripping_flag : entry;
}

INLINE int32_t emit(Stream *symbols, int32_t entry, size_t begin, size_t end) {
    if (!(entry & SILENT)) {
        if (symbols->spans) symbols->spans[symbols->count] = (Span){(int64_t)begin, (int64_t)end};
        symbols->values[symbols->count++] = entry & SYMBOL;
    }
    return entry;
}

int32_t scan(const Tables *tables, const Isa *isa, const Text *text, int32_t watch, Stream *symbols) {
    const ByteSet *ordinary = &tables->symbol_sets[watch >> WATCH_SHIFT];
    const uint8_t *bytes = text->bytes;
    const size_t size = text->size;
    /* A rejected added token still uses up its span. */
    size_t at = 0, matches_resume = 0;
    int32_t raised = 0;
    symbols->count = 0;
    while (at < size) {
        uint8_t byte = bytes[at];
        if (!symbols->spans && in_set(ordinary, byte)) {
            int32_t *out = symbols->values + symbols->count;
            size_t mapped = isa->map_prefix(ordinary, &tables->symbol_map, bytes + at, size - at, out);
            at += mapped;
            symbols->count += mapped;
            if (at == size) break;
            byte = bytes[at];
        }
        if (tables->scan.byte_roles[byte] & STARTS_ADDED && at >= matches_resume) {
            Match match = longest_added(tables, text, at);
            int32_t entry = match.value < 0 ? -1 : added_entry(tables, text, at, match);
            matches_resume = at + match.length;
            if (entry >= 0) {
                raised |= emit(symbols, entry, at, matches_resume);
                at = matches_resume;
                continue;
            }
        }
        if (tables->scan.byte_roles[byte] & IN_RUN) {
            size_t end = at + 1;
            while (end < size && tables->scan.byte_roles[bytes[end]] & IN_RUN) end++;
            if (end - at >= (size_t)tables->scan.shortest_run) raised |= emit(symbols, tables->scan.run_entry, end - 1, end);
            else for (; at < end; at++) raised |= emit(symbols, tables->scan.byte_entries[bytes[at]], at, at + 1);
            at = end;
            continue;
        }
        Character character = byte < 0x80 ? (Character){byte, 1} : character_at(text, at);
        if (character.size == 1) {
            raised |= emit(symbols, tables->scan.byte_entries[byte], at, at + 1);
        } else {
            const int32_t *entries = tables->scan.range_entries + 4 * range_of(tables, character.point);
            for (int32_t i = 0; i < LESSER(character.size + tables->scan.expands, 4); i++) {
                int32_t entry = entries[i] == BYTEWISE ? tables->scan.byte_entries[bytes[at + i]] : entries[i];
                raised |= emit(symbols, entry, at, at + character.size);
            }
        }
        at += character.size;
    }
    strip_gaps(tables, symbols);
    return raised & watch;
}
