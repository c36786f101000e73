/* A window's bases, from FASTA in lines of one width or from 2bit. Every position is checked against the source. */
#include "gather.h"

typedef uint8_t Block __attribute__((vector_size(16), aligned(1), may_alias));
#define BLOCK ((int64_t)sizeof(Block))
/* Every letter has this bit. No blank has it, nor has '>' or ';'. */
#define LETTER_BIT 0x40

/* Keeps in `common` the bits that all of the bytes have. */
static inline void copy_line(const uint8_t *from, int64_t count, uint8_t *out, Block *common) {
    if (count < BLOCK) {
        for (int64_t at = 0; at < count; at++) *common &= out[at] = from[at];
        return;
    }
    /* The last block overlaps the one before it. */
    Block bits = *(Block *)(out + count - BLOCK) = *(const Block *)(from + count - BLOCK);
    for (int64_t at = 0; at < count - BLOCK; at += BLOCK) bits &= *(Block *)(out + at) = *(const Block *)(from + at);
    *common &= bits;
}

static bool is_sequence(const uint8_t *bases, int64_t count, Block common) {
    uint8_t bits = LETTER_BIT, is_stray = 0;
    for (int lane = 0; lane < BLOCK; lane++) bits &= common[lane];
    if (bits) return true;
    for (int64_t at = 0; at < count; at++) is_stray |= (bases[at] <= ' ') | (bases[at] == '>') | (bases[at] == ';');
    return !is_stray;
}

static inline bool is_line_end(const uint8_t *at, int64_t size) {
    for (int64_t blank = 0; blank < size - 1; blank++)
        if (at[blank] > ' ') return false;
    return at[size - 1] == '\n';
}

/* Where a base lies, counted from the contig's first, or -1 if no file could be as large. */
static int64_t place_of(const Layout *layout, int64_t base) {
    int64_t place;
    if (__builtin_mul_overflow(base / layout->line_bases, layout->line_bytes, &place) || place > LARGEST) return -1;
    return place + base % layout->line_bases;
}

static bool has_lines(const Layout *layout) {
    bool is_one_line = layout->length <= layout->line_bases;
    return layout->line_bases > 0 && (is_one_line || layout->line_bytes > layout->line_bases);
}

/* Whole lines that each follow a bare LF, for as long as they do. Gives their number.
 * A line takes `blocks` blocks, which is a constant wherever this is inlined. */
static inline __attribute__((always_inline)) int64_t copy_lines(const uint8_t *from, int64_t width, int blocks,
                                                                int64_t lines, uint8_t *out, Block *common) {
    Block bits = *common;
    int64_t line = 0;
    for (; line < lines && *from++ == '\n'; line++, from += width, out += width) {
        if ((lines - line) * width > PREFETCHED) __builtin_prefetch((const void *)((uintptr_t)from + PREFETCHED));
        for (int block = 0; block < blocks; block++) {
            int64_t at = block < blocks - 1 ? block * BLOCK : width - BLOCK;
            bits &= *(Block *)(out + at) = *(const Block *)(from + at);
        }
    }
    *common = bits;
    return line;
}

static bool unwrap(Source source, const Layout *layout, int64_t start, int64_t count, uint8_t *out) {
    if (!has_lines(layout)) return false;
    int64_t first = place_of(layout, start), last = place_of(layout, start + count - 1);
    int64_t offset = layout->kind == LINES_EXCERPT ? 0 : layout->offset + first;
    if (first < 0 || last < 0 || !holds(source, offset, last + 1 - first)) return false;

    const int64_t width = layout->line_bases, gap = layout->line_bytes - width;
    const uint8_t *from = source.bytes + offset;
    Block common = ~(Block){0};
    int64_t done = LESSER(count, width - start % width);
    copy_line(from, done, out, &common);
    from += done;
    /* Nearly all genomes have lines of 50, 60, 70 or 80 bases. */
    if (gap == 1 && width > 3 * BLOCK && width <= 5 * BLOCK) {
        int64_t lines = (count - done) / width;
        lines = width <= 4 * BLOCK ? copy_lines(from, width, 4, lines, out + done, &common)
                                   : copy_lines(from, width, 5, lines, out + done, &common);
        from += lines * (width + 1);
        done += lines * width;
    }
    for (; count - done > width; from += gap + width, done += width) {
        if (!is_line_end(from, gap)) return false;
        copy_line(from + gap, width, out + done, &common);
    }
    if (done < count) {
        if (!is_line_end(from, gap)) return false;
        copy_line(from + gap, count - done, out + done, &common);
    }
    return is_sequence(out, count, common);
}

/* A packed byte holds four bases, the first in its highest bits. */
#define BASE(bits) ((bits) % 4 == 0 ? 'T' : (bits) % 4 == 1 ? 'C' : (bits) % 4 == 2 ? 'A' : 'G')
#define BYTE(n) {BASE((n) / 64), BASE((n) / 16), BASE((n) / 4), BASE(n)}
#define BYTES_4(n) BYTE(n), BYTE(n + 1), BYTE(n + 2), BYTE(n + 3)
#define BYTES_16(n) BYTES_4(n), BYTES_4(n + 4), BYTES_4(n + 8), BYTES_4(n + 12)
#define BYTES_64(n) BYTES_16(n), BYTES_16(n + 16), BYTES_16(n + 32), BYTES_16(n + 48)
static const uint8_t LETTERS[256][4] = {BYTES_64(0), BYTES_64(64), BYTES_64(128), BYTES_64(192)};

static int64_t number_at(const uint8_t *at, const Layout *layout) {
    uint32_t little = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
    return layout->kind == TWO_BIT ? little : __builtin_bswap32(little);
}

/* A table of runs is their count, their starts in ascending order, and then their sizes: 32 bits each.
 * A base in a run keeps the bits of `keep`, and gets those of `add`. */
static bool apply_runs(Source source, const Layout *layout, int64_t table, int64_t start, int64_t count,
                       uint8_t *out, uint8_t keep, uint8_t add) {
    if (!holds(source, table, 4)) return false;
    int64_t runs = number_at(source.bytes + table, layout), low = 0;
    if (!holds(source, table + 4, 8 * runs)) return false;
    const uint8_t *starts = source.bytes + table + 4, *sizes = starts + 4 * runs;
    for (int64_t high = runs; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        if (number_at(starts + 4 * middle, layout) <= start) low = middle;
        else high = middle;
    }
    for (int64_t run = low; run < runs; run++) {
        int64_t first = number_at(starts + 4 * run, layout) - start;
        if (first >= count) break;
        int64_t end = LESSER(first + number_at(sizes + 4 * run, layout), count);
        for (int64_t at = GREATER(first, 0); at < end; at++) out[at] = (out[at] & keep) | add;
    }
    return true;
}

static bool unpack(Source source, const Layout *layout, int64_t start, int64_t count, uint8_t *out) {
    if (!holds(source, layout->offset, (start + count + 3) / 4)) return false;
    const uint8_t *from = source.bytes + layout->offset + start / 4;
    int64_t done = LESSER(count, 4 - start % 4);
    memcpy(out, LETTERS[*from++] + start % 4, (size_t)done);
#pragma GCC unroll 8
    for (; count - done >= 4; done += 4) memcpy(out + done, LETTERS[*from++], 4);
    if (done < count) memcpy(out + done, LETTERS[*from], (size_t)(count - done));
    return apply_runs(source, layout, layout->n_runs, start, count, out, 0, 'N') &&
           apply_runs(source, layout, layout->lower_runs, start, count, out, 0xff, LOWER_CASE_BIT);
}

static bool is_in_range(const Layout *layout) {
    return (uint64_t)(layout->length | layout->offset | layout->line_bases | layout->line_bytes) < LARGEST;
}

bool copy_window(Source source, const Layout *layout, int64_t start, int64_t length, uint8_t *out) {
    if (!is_in_range(layout)) return false;
    int64_t before = start < -length ? length : GREATER(-start, 0), first = GREATER(start, 0);
    int64_t count = GREATER(LESSER(length - before, layout->length - first), 0);
    if (count < length) memset(out, 'N', (size_t)before), memset(out + before + count, 'N', (size_t)(length - before - count));
    if (!count) return true;
    if (layout->kind == LINES || layout->kind == LINES_EXCERPT) return unwrap(source, layout, first, count, out + before);
    if (layout->kind != PLAIN) return unpack(source, layout, first, count, out + before);
    if (!holds(source, layout->offset + first, count)) return false;
    memcpy(out + before, source.bytes + layout->offset + first, (size_t)count);
    return true;
}

Extent find_row(Source source, const Layout *layout, int64_t start, int64_t length) {
    if (layout) {
        if (layout->kind == LINES_EXCERPT || !is_in_range(layout) || (uint64_t)(start | length) > LARGEST) return (Extent){0, 0};
        if (layout->kind == LINES && has_lines(layout)) start = place_of(layout, start), length += length / 32;
        else if (layout->kind != PLAIN) start /= 4, length /= 4;
        start += layout->offset;
    }
    return (Extent){(uintptr_t)source.bytes + (uintptr_t)start, (size_t)length};
}

/* This accepts the usual file quickly. What it does not accept, gputok/io/genome/fai.py judges. */
bool is_tidy_contig(Source source, int64_t after, Source name, const Layout *layout) {
    if (!is_in_range(layout) || !layout->length || !has_lines(layout)) return false;
    int64_t last = place_of(layout, layout->length - 1);
    if (last < 0 || !holds(source, layout->offset, last + 2) || after < 0 || after >= layout->offset) return false;
    const uint8_t *header = source.bytes + after, *bases = source.bytes + layout->offset;
    while (header < bases && (*header == '\n' || *header == '\r')) header++;
    if (!name.size || bases - header < name.size + 2 || *header != '>') return false;
    if (memcmp(header + 1, name.bytes, (size_t)name.size)) return false;
    uint8_t next = header[1 + name.size];
    if (next != ' ' && next != '\t' && next != '\r' && next != '\n') return false;
    if (memchr(header, '\n', (size_t)(bases - header)) != bases - 1) return false;
    if (layout->length > layout->line_bases) {
        int64_t gap = layout->line_bytes - layout->line_bases;
        const uint8_t *end = bases + layout->line_bases;
        if (end[-1] <= ' ' || gap > 2 || end[gap - 1] != '\n' || (gap == 2 && *end != '\r')) return false;
    }
    return bases[last] > ' ' && (bases[last + 1] == '\n' || bases[last + 1] == '\r');
}
