/* A grid's threads as fibers, which take turns at barriers and shuffles. */
#undef _FORTIFY_SOURCE
#include "tests/cuda/emulator/emulator.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MAX_THREADS = 512, STACK_BYTES = 160 << 10 };

/* A caller must not rely on which registers these happen to leave alone. */
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

typedef enum { UNSTARTED, READY, AT_SHUFFLE, AT_BARRIER, FINISHED } thread_state;

typedef struct {
    void *resume[5];
    bool exists;
} fiber;

emulated_indices emulated_place;

static struct {
    void (*run)(const void *state);
    const void *state;
    thread_state states[MAX_THREADS];
    uint64_t offered[MAX_THREADS], exchanged[MAX_THREADS];
    fiber *fiber_of[MAX_THREADS];
    fiber scheduler, fibers[MAX_THREADS];
    bool backward; /* every other launch takes blocks, warps and lanes in reverse, to show a missing barrier */
} grid;
static _Alignas(64) char stacks[MAX_THREADS][STACK_BYTES + 192];

void emulate_fault(const char *what)
{
    fprintf(stderr, "emulated GPU: %s\n", what);
    abort();
}

static OPAQUE void jump_to(fiber *target)
{
    __builtin_longjmp(target->resume, 1);
}

static OPAQUE void wait_as(thread_state state)
{
    grid.states[emulated_place.thread.x] = state;
    if (!__builtin_setjmp(grid.fiber_of[emulated_place.thread.x]->resume))
        jump_to(&grid.scheduler);
}

static void run_threads(void)
{
    for (;;) {
        grid.run(grid.state);
        wait_as(FINISHED);
    }
}

/* ucontext only starts a fiber: switching with it would take two system calls. */
static void start_fiber(fiber *fresh)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[fresh - grid.fibers], .ss_size = STACK_BYTES};
    context.uc_link = NULL;
    makecontext(&context, run_threads, 0);
    fresh->exists = true;
    setcontext(&context);
}

static OPAQUE void run_thread(unsigned thread)
{
    emulated_place.thread.x = thread;
    if (__builtin_setjmp(grid.scheduler.resume))
        return;
    if (grid.fiber_of[thread]->exists)
        jump_to(grid.fiber_of[thread]);
    start_fiber(grid.fiber_of[thread]);
}

void emulate_barrier(void)
{
    wait_as(AT_BARRIER);
}

uint64_t emulate_shuffle(uint64_t value, unsigned distance)
{
    grid.offered[emulated_place.thread.x] = value;
    wait_as(AT_SHUFFLE);
    return grid.exchanged[emulated_place.thread.x ^ distance];
}

static unsigned in_turn(unsigned turn, unsigned count)
{
    return grid.backward ? count - 1 - turn : turn;
}

/* Lets the threads go on if all of them are in this state. It is a fault if only some are. */
static bool release(unsigned first, unsigned count, thread_state state)
{
    unsigned waiting = 0;
    for (unsigned thread = first; thread < first + count; thread++)
        waiting += grid.states[thread] == state;
    if (waiting && waiting != count)
        emulate_fault("only some threads reached a barrier or a shuffle");
    for (unsigned thread = first; waiting && thread < first + count; thread++) {
        grid.states[thread] = READY;
        grid.exchanged[thread] = grid.offered[thread];
    }
    return waiting;
}

static void run_block(unsigned threads)
{
    fiber *spare = grid.fibers;
    memset(grid.states, 0, threads * sizeof *grid.states);
    do {
        for (unsigned warp = 0; warp < threads / WARP; warp++) {
            const unsigned first = in_turn(warp, threads / WARP) * WARP;
            do {
                for (unsigned lane = 0; lane < WARP; lane++) {
                    const unsigned thread = first + in_turn(lane, WARP);
                    const bool starts = grid.states[thread] == UNSTARTED;
                    if (starts)
                        grid.fiber_of[thread] = spare;
                    if (grid.states[thread] != FINISHED)
                        run_thread(thread);
                    spare += starts && grid.states[thread] != FINISHED;
                }
            } while (release(first, WARP, AT_SHUFFLE));
        }
    } while (release(0, threads, AT_BARRIER));
}

void emulate_grid(void (*run)(const void *state), const void *state, unsigned blocks, unsigned threads)
{
    if (threads == 0 || threads % WARP || threads > MAX_THREADS)
        emulate_fault("a block is not a whole number of warps, or has too many");
    grid.run = run;
    grid.state = state;
    grid.backward = !grid.backward;
    emulated_place.threads.x = threads;
    emulated_place.blocks.x = blocks;
    for (unsigned block = 0; block < blocks; block++) {
        emulated_place.block.x = in_turn(block, blocks);
        run_block(threads);
    }
}
