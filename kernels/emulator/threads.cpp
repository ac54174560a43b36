// The threads of a block, implemented as fibres.
//
// Each warp runs as far ahead of the others as the barriers allow, and so does each lane within its warp. Alternate
// blocks use the reverse order. A missing barrier therefore makes a thread read before another has written.

#include <ucontext.h>

#include <algorithm>
#include <cstring>

#include "emulator.h"

namespace emulator {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10;

enum class State : uint8_t { Ready, AtWarp, AtBlock, Done };

using JumpBuffer = void* [5];

JumpBuffer scheduler, fibres[MAX_THREADS];
State states[MAX_THREADS];
uint64_t contributed[MAX_THREADS], exchanged[MAX_THREADS];
unsigned current, thread_count, fibre_count;
bool is_reversed;
const Work* thread_work;

unsigned get_schedule_index(unsigned step, unsigned count) { return is_reversed ? count - 1 - step : step; }

void set_current_thread(unsigned thread) {
    current = thread;
    threadIdx = blockDim.x == thread_count
                    ? Size{thread, 0, 0}
                    : Size{thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
}

// The compiler's built-in setjmp and longjmp are several times faster than libc's. They must be in different functions.
[[gnu::noipa, noreturn]] void jump_to(JumpBuffer& target) { __builtin_longjmp(target, 1); }

// `noipa`, since with `noinline` alone GCC may keep the caller's registers live across the switch.
[[gnu::noipa]] void switch_context(JumpBuffer& from, JumpBuffer& to) {
    if (!__builtin_setjmp(from)) jump_to(to);
}

// Suspends the current thread in `state`, and switches to the next ready lane of its warp or to the scheduler.
void yield_thread(State state) {
    JumpBuffer& from = fibres[current];
    states[current] = state;
    for (unsigned next = current; is_reversed ? next-- % WARP > 0 : ++next % WARP > 0 && next < thread_count;) {
        if (states[next] != State::Ready) continue;
        set_current_thread(next);
        return switch_context(from, fibres[next]);
    }
    switch_context(from, scheduler);
}

void fibre_main() {
    switch_context(fibres[current], scheduler);
    for (;;) {
        (*thread_work)();
        yield_thread(State::Done);
    }
}

void add_fibre() {
    ucontext_t context;
    getcontext(&context);
    // Vary the stack sizes, so that the stacks do not map to the same cache sets.
    size_t bytes = STACK_BYTES + fibre_count % 61 * 64;
    context.uc_stack = {new char[bytes], 0, bytes};
    makecontext(&context, fibre_main, 0);
    current = fibre_count++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs the warp until every lane has finished or is waiting at a block barrier.
void run_warp(unsigned first, unsigned lanes) {
    for (;;) {
        for (unsigned step = 0; step < lanes; step++) {
            set_current_thread(first + get_schedule_index(step, lanes));
            if (states[current] != State::Ready) continue;
            switch_context(scheduler, fibres[current]);
            break;
        }
        unsigned waiting = std::count(states + first, states + first + lanes, State::AtWarp);
        if (waiting == 0) return;
        require(waiting == lanes, "deadlock: only some lanes reached a warp barrier");
        memset(exchanged + first, 0xff, WARP * sizeof *exchanged);
        std::copy_n(contributed + first, lanes, exchanged + first);
        std::fill_n(states + first, lanes, State::Ready);
    }
}

void run_block() {
    std::fill_n(states, thread_count, State::Ready);
    for (unsigned warps = (thread_count + WARP - 1) / WARP;;) {
        for (unsigned step = 0; step < warps; step++) {
            unsigned first = get_schedule_index(step, warps) * WARP;
            run_warp(first, std::min(WARP, thread_count - first));
        }
        if (std::count(states, states + thread_count, State::AtBlock) == 0) return;
        std::replace(states, states + thread_count, State::AtBlock, State::Ready);
    }
}

}

void wait_for_block() { yield_thread(State::AtBlock); }

const uint64_t* wait_for_warp(unsigned mask, uint64_t value) {
    require(mask == ~0u, "mask must be 0xffffffff: partial warps are not emulated");
    contributed[current] = value;
    yield_thread(State::AtWarp);
    return exchanged + current / WARP * WARP;
}

void run_grid(Size grid, Size block, const Work& thread) {
    gridDim = grid, blockDim = block, thread_count = block.x * block.y * block.z, thread_work = &thread;
    while (fibre_count < thread_count) add_fibre();
    for (unsigned z = 0; z < grid.z; z++) {
        for (unsigned y = 0; y < grid.y; y++) {
            for (unsigned x = 0; x < grid.x; x++) {
                blockIdx = {x, y, z};
                is_reversed = !is_reversed;
                run_block();
            }
        }
    }
}

}
