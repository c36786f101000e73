/* How rows come from files without Python. gputok/io/gather/rows.c makes these, and hands them over in a capsule. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define ROW_READER "gputok.RowReader"

/* Memory to ask for ahead of its use. It is only a hint, and need not exist. */
typedef struct { uintptr_t address; size_t size; } Extent;

/* Rows that lie in files, in any format. Any thread may read them. */
typedef struct RowReader {
    int64_t count;
    const int64_t *sizes; /* in bytes */
    /* The row's bytes, where they lie or else in `room`. NULL if its file is damaged. */
    const uint8_t *(*read)(const struct RowReader *reader, int64_t row, int64_t size, uint8_t *room);
    Extent (*find)(const struct RowReader *reader, int64_t row);
} RowReader;
