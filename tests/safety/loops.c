/* Runs the loops of the instruction set ISA against pages that may not be touched, and compares what they
 * write with a plain scalar statement of it. It needs no Python, so an emulator can run it.
 * Prints the number of cases. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stages.h"

/* Past three of the widest vectors, so that every loop has a head, a body and a tail; and rows long enough for
 * streaming stores. */
enum { LONGEST = 200, STREAMED = 4000, ROWS = 2, ROOM = 1 << 16 };
enum { FIRST = 1, LAST = 2, PAD = 3 };

static long cases;
static ByteSet set;
static ByteMap map;
static uint8_t *input_room, *output_room, *mask_room, *label_room;

#define REQUIRE(holds)                                                                             \
    if (cases++, !(holds)) exit(printf("%s fails at size %zu: %s\n", __func__, size, #holds) > 0)

static uint8_t *guarded_room(void) {
    uint8_t *pages = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + ROOM, ROOM, PROT_READ | PROT_WRITE)) abort();
    return pages + ROOM;
}

static void *against_guard(uint8_t *room, size_t size, bool at_end) { return at_end ? room + ROOM - size : room; }

static uint8_t random_byte(bool inside) {
    uint8_t byte = (uint8_t)rand() >> inside;
    while ((byte < 128 && in_set(&set, byte)) != inside) byte = (uint8_t)(byte + 1) & (inside ? 127 : 255);
    return byte;
}

static const uint8_t *new_text(size_t size, size_t stranger, bool at_end) {
    uint8_t *bytes = against_guard(input_room, size, at_end);
    for (size_t at = 0; at < size; at++) bytes[at] = random_byte(at != stranger);
    return bytes;
}

static void new_tables(bool fits_bytes) {
    map.fits_bytes = fits_bytes;
    /* Some loops have a shorter way for vectors of nothing but letters. */
    uint8_t allowed = rand() % 3 ? 0xFF : 0xF0;
    for (int row = 0; row < 16; row++) set.rows[row] = (uint8_t)rand() & allowed;
    /* And one for ids below 128. */
    const int largest = !fits_bytes ? 70000 : rand() % 2 ? 255 : 127;
    for (int byte = 0; byte < 128; byte++) {
        map.wide[byte] = PAD + 1 + rand() % (largest - PAD);
        map.narrow[byte] = (uint8_t)map.wide[byte];
    }
}

static void check_spelling(size_t size, size_t stranger, bool at_end) {
    uint64_t *ids = against_guard(input_room, size * sizeof(uint64_t), at_end);
    uint8_t *out = against_guard(output_room, size, at_end);
    for (size_t at = 0; at < size; at++) ids[at] = random_byte(true);
    if (stranger < size) ids[stranger] = rand() % 2 ? random_byte(false) : ids[stranger] | 1ull << (7 + rand() % 57);
    size_t spelled = ISA.spell_prefix(&set, &map, ids, size, out);
    REQUIRE(spelled <= stranger && stranger - spelled < 64);
    for (size_t at = 0; at < spelled; at++) REQUIRE(out[at] == map.narrow[ids[at]]);
}

static void check_scanning(size_t size, size_t stranger, bool at_end) {
    const uint8_t *bytes = new_text(size, stranger, at_end);
    int32_t *out = against_guard(output_room, size * sizeof(int32_t), at_end);
    REQUIRE(ISA.all_in_set(&set, bytes, size) == (stranger == size));
    REQUIRE(ISA.map_prefix(&set, &map, bytes, size, out) == stranger);
    size_t right = 0;
    while (right < stranger && out[right] == map.wide[bytes[right]]) right++;
    REQUIRE(right == stranger);
}

static void check_spaces(size_t size, bool at_end) {
    if (!size) return;
    uint8_t *bytes = (uint8_t *)new_text(2 * size - 1, 2 * size - 1, at_end);
    uint8_t *out = against_guard(output_room, size, at_end);
    for (size_t at = 1; at < 2 * size - 1; at += 2) bytes[at] = ' ';
    REQUIRE(ISA.remove_spaces(&set, bytes, size, out));
    for (size_t at = 0; at < size; at++) REQUIRE(out[at] == bytes[2 * at]);
    bytes[size - 1] = 0xFF;
    REQUIRE(!ISA.remove_spaces(&set, bytes, size, out));
}

static void check_reversing(size_t size, bool at_end) {
    const uint8_t *bytes = new_text(size, size, at_end);
    uint8_t *out = against_guard(output_room, size, at_end);
    ISA.map_reversed(&map, bytes, size, out);
    for (size_t at = 0; at < size; at++) REQUIRE(out[at] == map.narrow[bytes[size - 1 - at]]);
}

/* What the scalar rule puts in a cell: padding, the template's two tokens, or an id. */
static int64_t expected_id(const Placement *job, int64_t cell) {
    const Text *text = &job->texts[cell / job->width];
    int64_t length = (int64_t)text->size + 2 * job->before;
    int64_t at = cell % job->width - (job->pad_left ? job->width - length : 0);
    if (at < 0 || at >= length) return PAD;
    if (job->before && (at == 0 || at == length - 1)) return at ? LAST : FIRST;
    return map.wide[text->bytes[at - job->before]];
}

static int32_t draw(int64_t position, uint32_t first_key, uint32_t second_key) {
    uint32_t bits = (uint32_t)position * 0x9E3779B9u + first_key;
    bits = (bits ^ bits >> 16) * 0x7FEB352Du + second_key;
    return (int32_t)((bits ^ bits >> 15) * 0x846CA68Bu >> 2);
}

/* Gives a cell's label, and hides its id if it is chosen. */
static int64_t expected_label(const Placement *job, int64_t cell, int64_t *id) {
    const Objective *objective = job->objective;
    const int64_t row = cell / job->width, length = (int64_t)job->texts[row].size + 2 * job->before;
    const int64_t at = cell % job->width - (job->pad_left ? job->width - length : 0);
    if (at < 0 || at + objective->shift >= length) return IGNORED;
    const int64_t label = expected_id(job, cell + objective->shift);
    if (!objective->wanted[LESSER((size_t)label, objective->wanted_count - 1)]) return IGNORED;
    if (!objective->keys) return label;
    const uint32_t low = (uint32_t)objective->keys[row], high = (uint32_t)(objective->keys[row] >> 32);
    int32_t fate = INT32_MAX;
    for (int64_t step = 0; step < objective->span; step++) fate = LESSER(fate, draw(at + step, low, high));
    if (fate < objective->thresholds.masked) *id = objective->mask_id;
    else if (fate < objective->thresholds.replaced) *id = objective->replacements[(int64_t)draw(at, high, low) * 3 >> 30];
    return fate < objective->thresholds.chosen ? label : IGNORED;
}

static const Objective *new_objective(int64_t *labels) {
    static const int32_t replacements[] = {7, 8, 9};
    static uint8_t wanted[200];
    static uint64_t keys[ROWS];
    static Objective objective;
    const bool masks = rand() % 3;
    objective = (Objective){.wanted = wanted, .wanted_count = sizeof wanted, .replacements = replacements,
                            .replacement_count = 3, .keys = masks ? keys : NULL, .span = 1 + rand() % 2 * 2,
                            .thresholds = {1 << 27, 1 << 28, 1 << 29}, .mask_id = 4,
                            .shift = !masks && rand() % 2, .streams_all = rand() % 2, .labels = labels};
    for (size_t id = 0; id < sizeof wanted; id++) wanted[id] = rand() % 4 > 0;
    for (int row = 0; row < ROWS; row++) keys[row] = (uint64_t)rand() << 33 ^ (uint64_t)rand();
    for (int id = 0; id < 128; id++) objective.marks.narrow[id] = (uint8_t)(wanted[id] ? id : id | UNWANTED);
    return &objective;
}

static bool is_placed(const Placement *job, int64_t first, int64_t last) {
    for (int64_t cell = first; cell < last; cell++) {
        int64_t id = expected_id(job, cell), attended = id != PAD;
        if (job->objective && job->objective->labels[cell] != expected_label(job, cell, &id)) return false;
        size_t size = (size_t)job->item_size, at = (size_t)cell * size;
        /* Little-endian, as every CPU that has these instructions runs. */
        if (memcmp((char *)job->out + at, &id, size) || memcmp((char *)job->mask + at, &attended, size)) return false;
    }
    return true;
}

static void check_placing(size_t size, int item_size, int fixed, bool is_direct, bool has_objective, bool at_end) {
    static int32_t ids[STREAMED + 8];
    static const int64_t values[] = {FIRST, LAST, 0, 0, PAD};
    const uint8_t *bytes = new_text(size, size, at_end);
    for (size_t at = 0; at < size; at++) ids[at] = map.wide[bytes[at]];
    Text texts[ROWS];
    for (int row = 0, whole = rand() % ROWS; row < ROWS; row++) {
        size_t count = row == whole ? size : size / 3;
        texts[row] = (Text){.bytes = bytes, .size = count, .tokens = {is_direct ? NULL : ids, NULL, count}};
    }
    int64_t width = (int64_t)size + 2 * fixed, cells = ROWS * width;
    if (!cells) return;
    size_t output_size = (size_t)(cells * item_size);
    Placement job = {.texts = texts, .direct_map = &map, .rows = ROWS, .width = width, .budget = INT32_MAX,
                     .before = fixed, .after = fixed, .pad_left = rand() % 2, .kind = IDS,
                     .item_size = item_size, .values = fixed ? values : values + 2, .streams = size >= STREAMED && !(has_objective && at_end)};
    /* Threads share the cells at any point, and one must not write into another's share. */
    for (int64_t first = rand() % cells, round = 0; round < 2; round++, first = 0) {
        job.out = memset(against_guard(output_room, output_size, at_end), 0xEE, output_size);
        job.mask = memset(against_guard(mask_room, output_size, at_end), 0xEE, output_size);
        const size_t label_size = (size_t)cells * sizeof(int64_t);
        int64_t *labels = memset(against_guard(label_room, label_size, at_end), 0xEE, label_size);
        job.objective = has_objective ? new_objective(labels) : NULL;
        int64_t last = first ? first + 1 + rand() % (cells - first) : cells;
        ISA.place(&job, first, last);
        REQUIRE(is_placed(&job, first, last));
        REQUIRE(!first || ((uint8_t *)job.out)[first * item_size - 1] == 0xEE);
        REQUIRE(last == cells || ((uint8_t *)job.out)[last * item_size] == 0xEE);
        REQUIRE(last == cells || (((uint8_t *)job.mask)[last * item_size] == 0xEE && (uint8_t)labels[last] == 0xEE));
    }
}

int main(void) {
    input_room = guarded_room(), output_room = guarded_room(), mask_room = guarded_room(), label_room = guarded_room();
    for (size_t size = 0; size < STREAMED + 8; size = size == LONGEST ? STREAMED : size + 1)
        for (int variant = 0; variant < 4; variant++) {
            bool at_end = variant & 1;
            new_tables(variant & 2);
            for (size_t stranger = 0; stranger <= size && size <= LONGEST; stranger++) {
                check_scanning(size, stranger, at_end);
                check_spelling(size, stranger, at_end);
            }
            for (int item_size = 1; item_size <= 8; item_size *= 2)
                for (int row = 0; row < 8; row++) check_placing(size, item_size, row & 1, row & 2, row & 4, at_end);
            check_reversing(size, at_end);
            check_spaces(size, at_end);
        }
    printf("%ld\n", cases);
    return 0;
}
