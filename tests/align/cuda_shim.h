// Just enough of CUDA to run the kernels' own source on the CPU. Each thread of a block is a coroutine
// that yields at __syncthreads.
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, gridDim;

inline float __uint_as_float(unsigned bits) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

namespace shim {

struct Thread {
    ucontext_t context;
    bool done;
    char stack[1 << 15];
};
static Thread threads[BLOCK];
static ucontext_t scheduler;
static std::function<void()> body;

static void run_thread() {
    body();
    threads[threadIdx.x].done = true;
}

static void start(unsigned index) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.context.uc_link = &scheduler;
    thread.done = false;
    makecontext(&thread.context, run_thread, 0);
}

// False if some threads wait at a barrier that others never reach. Odd blocks run their threads backwards,
// so that a missing barrier changes the result in one direction or the other.
static bool run_block() {
    for (unsigned index = 0; index < BLOCK; ++index) start(index);
    for (;;) {
        unsigned done = 0;
        for (unsigned turn = 0; turn < BLOCK; ++turn) {
            threadIdx.x = blockIdx.x % 2 ? BLOCK - 1 - turn : turn;
            swapcontext(&scheduler, &threads[threadIdx.x].context);
            done += threads[threadIdx.x].done;
        }
        if (done) return done == BLOCK;
    }
}

// Pointers are "P", and scalars have their NumPy type characters.
template <class T>
constexpr char code = std::is_pointer_v<T> ? 'P' : std::is_same_v<T, int> ? 'i' : std::is_same_v<T, double> ? 'd' : '?';

template <class... Arguments, size_t... At>
void call(void (*kernel)(Arguments...), void** values, std::index_sequence<At...>) {
    kernel(*static_cast<Arguments*>(values[At])...);
}

// Returns what went wrong, or null.
template <class... Arguments>
const char* launch(void (*kernel)(Arguments...), unsigned x, unsigned y, const char* codes, void** values) {
    if (std::string{code<Arguments>...} != codes) return "the arguments do not match the kernel's parameters";
    body = [&] { call(kernel, values, std::index_sequence_for<Arguments...>{}); };
    gridDim = {x, y};
    blockIdx = threadIdx = {0, 0};
    // A kernel without barriers needs no coroutines. Its first thread tells, and is then already done.
    start(0);
    swapcontext(&scheduler, &threads[0].context);
    const bool has_barriers = !threads[0].done;
    for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x) {
            if (has_barriers) {
                if (!run_block()) return "not every thread reached a barrier";
            } else {
                for (threadIdx.x = blockIdx.x + blockIdx.y == 0; threadIdx.x < BLOCK; ++threadIdx.x) body();
            }
        }
    return nullptr;
}

}  // namespace shim

inline void __syncthreads() { swapcontext(&shim::threads[threadIdx.x].context, &shim::scheduler); }

#define EXPORT(kernel)                                                                                  \
    extern "C" const char* launch_##kernel(unsigned x, unsigned y, const char* codes, void** values) { \
        return shim::launch(kernel, x, y, codes, values);                                               \
    }
