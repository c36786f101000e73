/* A bounded pool of buffers. Touching fresh pages costs several times more than tokenizing into them, and malloc
 * gives large blocks back to the system at once. It is also slow to align the outputs of a small batch. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "stages.h"

#ifdef __SANITIZE_ADDRESS__
/* Spare room and reuse would hide mistakes from the sanitizer. */
#define SMALLEST_POOLED SIZE_MAX
#else
#define SMALLEST_POOLED ((size_t)1 << 12)
#endif
#define SMALLEST_MAPPED GREATER(SMALLEST_POOLED, (size_t)1 << 16)
#define MOST_POOLED_BYTES ((size_t)512 << 20)
#define MOST_POOLED_BUFFERS 128
#define HUGE_PAGE ((size_t)2 << 20)
#define CACHE_LINE 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer idle[MOST_POOLED_BUFFERS]; /* oldest first */
static size_t idle_count, idle_bytes;

static Buffer remove_idle(size_t index) {
    Buffer buffer = idle[index];
    idle_bytes -= buffer.size;
    memmove(idle + index, idle + index + 1, (--idle_count - index) * sizeof(Buffer));
    return buffer;
}

Buffer take_buffer(size_t size) {
    Buffer buffer = {NULL, GREATER(size, 1)};
    if (size > SIZE_MAX / 2) return buffer;
    if (size >= SMALLEST_POOLED) {
        pthread_mutex_lock(&lock);
        /* The newest that fits is the likeliest to be in a cache. */
        for (size_t index = idle_count; index-- && !buffer.memory;)
            if (size <= idle[index].size && idle[index].size / 2 <= size) buffer = remove_idle(index);
        pthread_mutex_unlock(&lock);
        if (buffer.memory) return buffer;
    }
    if (size < SMALLEST_MAPPED) {
        if (posix_memalign(&buffer.memory, CACHE_LINE, buffer.size)) buffer.memory = NULL;
        return buffer;
    }
    /* Batches differ a little in size, and spare pages cost nothing until they are touched. */
    buffer.size = size + LESSER(size / 4, MOST_POOLED_BYTES / 4);
    void *pages = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return buffer;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE) madvise(pages, buffer.size, MADV_HUGEPAGE);
#endif
    buffer.memory = pages;
    return buffer;
}

static void free_buffer(Buffer buffer) {
    if (buffer.size < SMALLEST_MAPPED) free(buffer.memory);
    else munmap(buffer.memory, buffer.size);
}

void return_buffer(Buffer buffer) {
    if (!buffer.memory) return;
    if (buffer.size < SMALLEST_POOLED || buffer.size > MOST_POOLED_BYTES) {
        free_buffer(buffer);
        return;
    }
    pthread_mutex_lock(&lock);
    while (idle_count == MOST_POOLED_BUFFERS || idle_bytes + buffer.size > MOST_POOLED_BYTES) free_buffer(remove_idle(0));
    idle[idle_count++] = buffer;
    idle_bytes += buffer.size;
    pthread_mutex_unlock(&lock);
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

void prepare_buffers_for_fork(void) { pthread_atfork(hold, release, release); }
