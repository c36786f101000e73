/* Helper threads. The caller works too, and waits only for helpers that joined in, so one that wakes late
 * costs nothing. They serve one caller at a time; any other runs its tasks alone. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "stages.h"

#define MOST_HELPERS 63

typedef struct {
    void (*task)(void *context, size_t number);
    void *context;
    size_t count;
    atomic_size_t next;
} Work;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t work_offered, helper_left;
    Work *work;
    int started, vacancies, working;
} Pool;

#define EMPTY_POOL {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0, 0, 0}
static Pool pool = EMPTY_POOL;

static void take_tasks(Work *work) {
    for (size_t number; (number = atomic_fetch_add(&work->next, 1)) < work->count;)
        work->task(work->context, number);
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!pool.vacancies) pthread_cond_wait(&pool.work_offered, &pool.lock);
        Work *work = pool.work;
        pool.vacancies--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        take_tasks(work);
        pthread_mutex_lock(&pool.lock);
        if (!--pool.working) pthread_cond_signal(&pool.helper_left);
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
    Work work = {task, context, count, 0};
    int helpers = (int)LESSER(count, (size_t)LESSER(GREATER(threads, 1), MOST_HELPERS + 1)) - 1;
    bool shared = helpers > 0 && offer(&work, helpers);
    take_tasks(&work);
    if (!shared) return;
    pthread_mutex_lock(&pool.lock);
    pool.vacancies = 0;
    while (pool.working) pthread_cond_wait(&pool.helper_left, &pool.lock);
    pool.work = NULL;
    pthread_mutex_unlock(&pool.lock);
}

/* A forked child has none of the helpers, and starts its own when it needs them. */
static void forget_helpers(void) { pool = (Pool)EMPTY_POOL; }

void prepare_threads_for_fork(void) { pthread_atfork(NULL, NULL, forget_helpers); }
