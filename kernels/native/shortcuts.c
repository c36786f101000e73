/* Tables for words of one letter, which most of SMILES and all of spaced protein is. They are filled by running the
 * stages themselves, so they hold for every model. */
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

bool prepare_shortcuts(Tables *tables) {
    if (tables->split.patterns.passes || tables->split.prefix.scheme || tables->model.kind == UNIGRAM) {
        if (!(tables->letter_ids = malloc(2 * ((size_t)tables->letter_count + 1) * sizeof(int32_t)))) return false;
        find_letter_ids(tables);
    }
    bool has_spaced = tables->split.spaces_part_words && !(tables->scan.byte_roles[' '] & STARTS_ADDED);
    for (uint8_t byte = '!'; has_spaced && byte <= '~'; byte++) {
        int32_t id = spaced_id(tables, byte);
        if (id < 0) continue;
        /* If the byte is direct too, this is the id that it has there. */
        tables->spaced_set.rows[byte & 15] |= (uint8_t)(1 << (byte >> 4));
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
