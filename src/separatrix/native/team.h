/* Fork and join. A leader cuts a pass into parts, invites idle workers, and takes parts itself.
   It never waits for a worker that has not begun, so a busy machine costs little. Workers are
   plain threads that never touch Python, and all teams share them. */
#include <Python.h>
#include <stdatomic.h>
#include <stddef.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define yield_core() SwitchToThread()
#define relax() YieldProcessor()
#else
#include <sched.h>
#define yield_core() sched_yield()
#if defined(__x86_64__)
#define relax() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define relax() __asm__ volatile("isb")
#else
#define relax() (void)0
#endif
#endif

#define MOST_THREADS 256
#define NO_THREAD ((unsigned long)-1) /* PYTHREAD_INVALID_THREAD_ID, which the stable ABI lacks. */
#define APART 128 /* Bytes. Processors fetch cache lines in pairs. */
/* A look takes about 25 ns. Waking a thread takes 50 µs, so it pays to look for a few times that. */
#define LOOKS_BETWEEN_YIELDS 200
#define YIELDS_BEFORE_SLEEP 60
#define LOOKS_OF_A_LEADER 8000

typedef struct { Py_ssize_t index, total, seat; } Part;
typedef void (*Task)(void *owner, void *arguments, Part part);
typedef struct { _Alignas(APART) atomic_ptrdiff_t next; } Cursor;

typedef struct {
    Task task;
    void *owner, *arguments;
    ptrdiff_t parts, seats;
    Cursor cursors[MOST_THREADS];
} Job;

enum { IDLE, ASLEEP, INVITED, WORKING, AWAITED };

typedef struct {
    _Alignas(APART) atomic_int is_taken; /* By a leader. */
    _Alignas(APART) atomic_int state;
    Job *job;
    ptrdiff_t seat;
    PyThread_type_lock wake, done; /* Both are held, so acquiring one waits for a release. */
} Worker;

static Worker workers[MOST_THREADS - 1];
static atomic_ptrdiff_t n_workers;
static _Thread_local ptrdiff_t first_worker; /* Last time's workers have the rows in their caches. */

static int change_state(Worker *worker, int from, int to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

/* Each seat has its own run of parts, and then helps with the others'. */
static void take_parts(Job *job, ptrdiff_t seat) {
    for (ptrdiff_t turn = 0; turn < job->seats; turn++) {
        ptrdiff_t run = (seat + turn) % job->seats, end = job->parts * (run + 1) / job->seats, index;
        atomic_ptrdiff_t *next = &job->cursors[run].next;
        while (atomic_load(next) < end && (index = atomic_fetch_add(next, 1)) < end)
            job->task(job->owner, job->arguments, (Part){index, job->parts, seat});
    }
}

static int is_invited_soon(Worker *worker) {
    for (int yields = 0; yields < YIELDS_BEFORE_SLEEP; yields++) {
        for (int looks = 0; looks < LOOKS_BETWEEN_YIELDS; looks++) {
            if (atomic_load(&worker->state) == INVITED) return 1;
            relax();
        }
        yield_core();
    }
    return 0;
}

static void serve(void *given) {
    Worker *worker = given;
    for (;;) {
        if (!is_invited_soon(worker)) {
            if (change_state(worker, IDLE, ASLEEP)) PyThread_acquire_lock(worker->wake, WAIT_LOCK);
        } else if (change_state(worker, INVITED, WORKING)) {
            take_parts(worker->job, worker->seat);
            if (atomic_exchange(&worker->state, IDLE) == AWAITED) PyThread_release_lock(worker->done);
        }
    }
}

static void dismiss(Worker *worker) {
    if (!change_state(worker, INVITED, IDLE)) {
        for (int looks = 0; looks < LOOKS_OF_A_LEADER && atomic_load(&worker->state) == WORKING; looks++)
            relax();
        /* Sleeping frees this core for a worker that has lost its own. */
        if (change_state(worker, WORKING, AWAITED)) PyThread_acquire_lock(worker->done, WAIT_LOCK);
    }
    atomic_store(&worker->is_taken, 0);
}

static void run_parts(Task task, void *owner, void *arguments, ptrdiff_t parts, ptrdiff_t seats) {
    Job job;
    Worker *invited[MOST_THREADS];
    ptrdiff_t count = 0, hired = atomic_load(&n_workers), first = first_worker;
    job.task = task, job.owner = owner, job.arguments = arguments, job.parts = parts, job.seats = seats;
    for (ptrdiff_t seat = 0; seat < seats; seat++) atomic_init(&job.cursors[seat].next, parts * seat / seats);
    for (ptrdiff_t tried = 0; tried < hired && count + 1 < seats; tried++) {
        Worker *worker = workers + (first + tried) % hired;
        if (atomic_load(&worker->is_taken) || atomic_exchange(&worker->is_taken, 1)) continue;
        if (count == 0) first_worker = worker - workers;
        invited[count++] = worker;
        worker->job = &job, worker->seat = count;
        if (atomic_exchange(&worker->state, INVITED) == ASLEEP) PyThread_release_lock(worker->wake);
    }
    take_parts(&job, 0);
    for (ptrdiff_t i = 0; i < count; i++) dismiss(invited[i]);
}

/* The caller holds the GIL. If the system refuses a thread, leaders do more parts themselves. */
static void hire_workers(ptrdiff_t wanted) {
    while (n_workers < wanted && n_workers < MOST_THREADS - 1) {
        Worker *worker = workers + n_workers;
        worker->is_taken = 0, worker->state = IDLE;
        if (!worker->wake) worker->wake = PyThread_allocate_lock();
        if (!worker->done) worker->done = PyThread_allocate_lock();
        if (!worker->wake || !worker->done) return;
        PyThread_acquire_lock(worker->wake, NOWAIT_LOCK);
        PyThread_acquire_lock(worker->done, NOWAIT_LOCK);
        if (PyThread_start_new_thread(serve, worker) == NO_THREAD) return;
        n_workers++;
    }
}

/* A forked child has none of the threads, and their locks may be in any state. */
static void forget_workers(void) {
    for (ptrdiff_t i = 0; i < n_workers; i++) workers[i].wake = workers[i].done = NULL;
    n_workers = 0;
}
