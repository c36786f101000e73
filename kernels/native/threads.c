/* Helper threads. The caller works too, and waits only for helpers that joined in, so one that wakes late
 * costs nothing. They serve one caller at a time; any other runs its tasks alone. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "stages.h"

#define WATCH_NANOSECONDS 50000

typedef struct {
    void (*task)(void *context, size_t number);
    void *context;
    size_t count;
    int threads;
    atomic_bool taken[MOST_THREADS * TASKS_PER_THREAD];
} Work;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t work_offered, helper_left;
    Work *work;
    int started;
    atomic_int vacancies, working; /* changed only under the lock */
} Pool;

#define EMPTY_POOL {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0, 0, 0}
static Pool pool = EMPTY_POOL;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Going to sleep and waking again takes longer than most waits here, so a thread first watches for a moment. */
static void watch(const atomic_int *count, bool until_zero) {
    int64_t deadline = nanoseconds() + WATCH_NANOSECONDS;
    while ((*count == 0) != until_zero && nanoseconds() < deadline) continue;
}

/* Each thread starts at a place of its own, so that it writes the part of a reused buffer that its cache holds. */
static void take_tasks(Work *work, int seat) {
    for (size_t step = 0; step < work->count; step++) {
        size_t number = (work->count * (size_t)seat / (size_t)work->threads + step) % work->count;
        if (!work->taken[number] && !atomic_exchange(&work->taken[number], true)) work->task(work->context, number);
    }
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!pool.vacancies) pthread_cond_wait(&pool.work_offered, &pool.lock);
        Work *work = pool.work;
        int seat = pool.vacancies--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        take_tasks(work, seat);
        pthread_mutex_lock(&pool.lock);
        if (!--pool.working) pthread_cond_signal(&pool.helper_left);
        pthread_mutex_unlock(&pool.lock);
        watch(&pool.vacancies, false);
        pthread_mutex_lock(&pool.lock);
    }
    return unused;
}

static void start_helpers(int wanted) {
    /* Helpers block every signal, so that Ctrl-C reaches Python's main thread. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.started < wanted && !pthread_create(&thread, NULL, help, NULL); pool.started++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool offer(Work *work, int helpers) {
    pthread_mutex_lock(&pool.lock);
    bool is_free = !pool.work;
    if (is_free) {
        if (pool.started < helpers) start_helpers(helpers);
        pool.work = work;
        pool.vacancies = helpers;
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; is_free && i < helpers; i++) pthread_cond_signal(&pool.work_offered);
    return is_free;
}

void run_tasks(void (*task)(void *context, size_t number), void *context, size_t count, int threads) {
    int helpers = (int)LESSER(count, (size_t)LESSER(GREATER(threads, 1), MOST_THREADS)) - 1;
    Work work = {task, context, count, helpers + 1, {0}};
    bool shared = helpers > 0 && offer(&work, helpers);
    take_tasks(&work, 0);
    if (!shared) return;
    watch(&pool.working, true);
    pthread_mutex_lock(&pool.lock);
    pool.vacancies = 0;
    while (pool.working) pthread_cond_wait(&pool.helper_left, &pool.lock);
    pool.work = NULL;
    pthread_mutex_unlock(&pool.lock);
}

/* A forked child has none of the helpers, and starts its own when it needs them. */
static void forget_helpers(void) { pool = (Pool)EMPTY_POOL; }

void prepare_threads_for_fork(void) { pthread_atfork(NULL, NULL, forget_helpers); }
