/* Shorter ways for common texts: words of one letter, as in SMILES and spaced protein; wrapped lines; and bases
 * under k-mers or BPE. Their tables are filled by running the stages themselves, so they hold for every model. */
#include <stdlib.h>

#include "model.h"

#define EVERY_FLAG ((WATCH_COMBINATIONS - 1) << WATCH_SHIFT)

/* Whether the letter is a token that no longer one begins with, in a model that takes the longest. */
static bool always_stands_alone(const Tables *tables, int32_t letter) {
    const Node *trie = tables->model.kind == GREEDY ? tables->greedy.id_trie.nodes : tables->unigram.id_trie.nodes;
    if (!trie || tables->unigram.searches || tables->model.whole_words.nodes) return false;
    int32_t node = child_of(trie, 0, letter);
    return node >= 0 && trie[node].low > trie[node].high && trie[node].value != tables->model.unk_id;
}

static void find_letter_ids(Tables *tables) {
    for (int32_t letter = 0; letter <= tables->letter_count; letter++) {
        int32_t word = letter, id = -1;
        Joiner joiner = {tables, &word, NULL, {&id, NULL, 0}, 0};
        if (!(tables->split.traits[letter] & (SEPARATOR | GAP_EDGE))) encode_word(&joiner, 0, 1);
        if (joiner.ids.count != 1 || joiner.raised) id = -1;
        tables->letter_ids[2 * letter] = id >= 0 && always_stands_alone(tables, letter) ? id : -1;
        tables->letter_ids[2 * letter + 1] = id;
    }
}

/* The id that the byte gives between single spaces, or -1 if it gives another number of ids or raises a flag. */
static int32_t spaced_id(const Tables *tables, uint8_t byte) {
    enum { SIZE = 5, ROOM = 8 * SIZE };
    const uint8_t bytes[SIZE] = {byte, ' ', byte, ' ', byte};
    int32_t letters[ROOM], found[ROOM];
    Stream symbols = {letters, NULL, 0}, ids = {found, NULL, 0};
    if (tables->scan.byte_roles[byte] || scan(tables, &isa_scalar, &(Text){.bytes = bytes, .size = SIZE}, EVERY_FLAG, &symbols))
        return -1;
    if (tables->model.kind == CHARACTERS) ids = symbols;
    else if (join(tables, &symbols, &ids)) return -1;
    return ids.count == 3 && ids.values[0] == ids.values[1] && ids.values[1] == ids.values[2] ? ids.values[0] : -1;
}

/* Bits 1 and 2 of a byte tell A, C, G and T or U apart, in either case. A k-mer's code is those of its bytes. */
#define BASE_BITS UINT64_C(0x0606060606060606)
#define LONGEST_KMER 8

/* One product brings the bits of all bases side by side, in its highest bits. Each bit of the factor puts one base in
 * one of the first four places, and the next base, if it counts, four places higher. No two meet, so nothing carries. */
typedef struct { uint64_t bits, factor; int shift; } KmerCoder;

INLINE KmerCoder kmer_coder(int size) {
    KmerCoder coder = {BASE_BITS >> 8 * (LONGEST_KMER - size), 0, 64 - 2 * size};
    for (int place = 0, base = 0; base < size; base += 1 + (place + 4 < size), place++)
        coder.factor |= UINT64_C(1) << (coder.shift + 2 * place - (8 * base + 1));
    return coder;
}

/* Reads LONGEST_KMER bytes, little-endian. */
INLINE size_t kmer_code(KmerCoder coder, const uint8_t *bytes) {
    uint64_t bases;
    memcpy(&bases, bytes, sizeof bases);
    return (bases & coder.bits) * coder.factor >> coder.shift;
}

/* False if memory ran out. */
static bool find_kmer_ids(Tables *tables) {
    const SplitTables *split = &tables->split;
    const Trie *trie = split->frame_size ? &tables->word_piece.first_pieces : &tables->greedy.id_trie;
    const size_t size = (size_t)trie->jump_depth;
    if (!(split->frame_size ? jumps_settle_frames(tables) : words_lead_with_kmers(tables)) || size > LONGEST_KMER ||
        split->frame_stride > split->frame_size || split->patterns.passes || split->prefix.scheme ||
        __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
        return true;
    int32_t base_letters[4] = {-1, -1, -1, -1};
    for (const char *base = "ACGTUacgtu"; *base; base++) {
        const uint8_t byte = (uint8_t)*base;
        int32_t letter = tables->symbol_map.wide[byte], *known = &base_letters[byte >> 1 & 3];
        if (!in_set(&tables->symbol_sets[WATCH_COMBINATIONS - 1], byte) || letter >> trie->jump_bits ||
            split->traits[letter] & STRIPPABLE || (*known >= 0 && *known != letter))
            continue;
        *known = letter;
        add_to_set(&tables->base_set, byte);
    }
    int32_t *ids = malloc(sizeof *ids << 2 * size), letters[LONGEST_KMER];
    if (!ids) return false;
    const KmerCoder coder = kmer_coder((int)size);
    for (size_t kmer = 0; kmer >> 2 * size == 0; kmer++) {
        uint8_t bytes[LONGEST_KMER] = {0};
        for (size_t i = 0; i < size; i++) letters[i] = base_letters[kmer >> 2 * i & 3], bytes[i] = (kmer >> 2 * i & 3) << 1;
        if (emit_kmers(&(Joiner){tables, letters, NULL, {ids + kmer_code(coder, bytes), NULL, 0}, 0}, trie, 0, size, size) != size) {
            free(ids);
            return true;
        }
    }
    tables->kmer_ids = ids, tables->kmer_size = (int32_t)size;
    tables->kmer_stride = split->frame_size ? split->frame_stride : (int32_t)size;
    return true;
}

static void find_merged_set(Tables *tables) {
    const SplitTables *split = &tables->split;
    if (!tables->bpe_automaton.steps || tables->model.whole_words.nodes || split->frame_size || split->patterns.passes || split->prefix.scheme)
        return;
    for (uint8_t byte = 0; byte < 128; byte++) {
        const int32_t letter = tables->symbol_map.wide[byte];
        if (in_set(&tables->symbol_sets[WATCH_COMBINATIONS - 1], byte) && letter < LESSER(COMMON_LETTERS, split->plain_letters) &&
            !(split->traits[letter] & STRIPPABLE))
            add_to_set(&tables->merged_set, byte), tables->merged_letters[byte] = letter;
    }
}

bool prepare_shortcuts(Tables *tables) {
    if (!find_kmer_ids(tables)) return false;
    find_merged_set(tables);
    if (tables->split.patterns.passes || tables->split.prefix.scheme || tables->model.kind == UNIGRAM) {
        if (!(tables->letter_ids = malloc(2 * ((size_t)tables->letter_count + 1) * sizeof(int32_t)))) return false;
        find_letter_ids(tables);
    }
    bool has_spaced = tables->split.spaces_part_words && !(tables->scan.byte_roles[' '] & STARTS_ADDED);
    for (uint8_t byte = '!'; has_spaced && byte <= '~'; byte++) {
        int32_t id = spaced_id(tables, byte);
        if (id < 0) continue;
        /* If the byte is direct too, this is the id that it has there. */
        add_to_set(&tables->spaced_set, byte);
        tables->direct_map.wide[byte] = id;
        tables->direct_map.narrow[byte] = (uint8_t)id;
        tables->direct_map.fits_bytes &= id < 256;
    }
    return true;
}

bool make_spaced_direct(const Tables *tables, const Isa *isa, Text *text, uint8_t *letters) {
    if (text->size < 2 || text->bytes[1] != ' ' || !tables->split.spaces_part_words || text->size % 2 == 0) return false;
    size_t count = (text->size + 1) / 2;
    if (!isa->remove_spaces(&tables->spaced_set, text->bytes, count, letters)) return false;
    *text = (Text){letters, count, {NULL, NULL, count}, 0};
    return true;
}

bool make_wrapped_direct(const Tables *tables, const Isa *isa, Text *text, int32_t watch, uint8_t *letters) {
    const int32_t line_feed = tables->scan.byte_entries['\n'];
    if (tables->model.kind != CHARACTERS || tables->scan.byte_roles['\n'] || (line_feed & (SILENT | CONTEXT | watch)) != SILENT) return false;
    /* Without short lines scan is as fast, and with carriage returns the copy would be in vain. */
    const uint8_t *line = text->bytes, *end = line + text->size, *first = memchr(line, '\n', LESSER(text->size, 256));
    if (!first || (first > line && first[-1] == '\r')) return false;
    uint8_t *out = letters;
    for (size_t width = 0; line < end; line += LESSER(width + 1, (size_t)(end - line)), out += width) {
        /* A line is taken to be as long as the last one. If that hides a line feed, the check below finds it. */
        if (!width || width >= (size_t)(end - line) || line[width] != '\n') {
            const uint8_t *found = memchr(line, '\n', (size_t)(end - line));
            width = (size_t)((found ? found : end) - line);
        }
        memcpy(out, line, width);
    }
    ByteSet plain = tables->direct_sets[watch >> WATCH_SHIFT];
    for (int row = 0; row < 16; row++) plain.rows[row] &= tables->symbol_sets[watch >> WATCH_SHIFT].rows[row];
    const size_t count = (size_t)(out - letters);
    if (!isa->all_in_set(&plain, letters, count)) return false;
    *text = (Text){letters, count, {NULL, NULL, count}, 0};
    return true;
}

bool merge_bases(const Tables *tables, const Isa *isa, Text *text, int32_t *scratch) {
    if (!tables->bpe_automaton.steps || text->tokens.spans || !isa->all_in_set(&tables->merged_set, text->bytes, text->size)) return false;
    text->tokens.count = encode_bytes_by_automaton(tables, text->bytes, text->size, (uint32_t *)scratch, text->tokens.values);
    return true;
}

INLINE void look_up_kmers(const int32_t *ids, int size, size_t stride, const uint8_t *bytes, size_t count, int32_t *restrict out) {
    const KmerCoder coder = kmer_coder(size);
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) out[i] = ids[kmer_code(coder, bytes + i * stride)];
}

Text take_kmers(const Tables *tables, const Isa *isa, const Text *text) {
    if (!tables->kmer_ids || text->tokens.spans || text->size < LONGEST_KMER || !isa->all_in_set(&tables->base_set, text->bytes, text->size))
        return *text;
    /* The rest keeps a whole k-mer, so that it has the same tail. */
    const size_t stride = (size_t)tables->kmer_stride, count = (text->size - LONGEST_KMER) / stride;
    int32_t *out = text->tokens.values;
    /* Constants make the commonest case a sixth faster. */
    if (tables->kmer_size == 6 && stride == 6) look_up_kmers(tables->kmer_ids, 6, 6, text->bytes, count, out);
    else look_up_kmers(tables->kmer_ids, tables->kmer_size, stride, text->bytes, count, out);
    return (Text){text->bytes + count * stride, text->size - count * stride, {out + count, NULL, 0}, 0};
}
