// Lets CUDA kernels compile as host code. A block's threads are real threads where a kernel has barriers, else a loop.
#include <math.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <bit>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

using std::max;
using std::min;
#define __global__
#define __device__
#define __shared__ static
#define __float_as_uint std::bit_cast<unsigned>

struct Index {
    int x, y;
};
static Index blockIdx, blockDim;
static thread_local Index threadIdx;
static std::barrier<>* block_barrier;

static void __syncthreads() { block_barrier->arrive_and_wait(); }
static int atomicAdd(int* at, int value) { return std::atomic_ref(*at).fetch_add(value); }

template <class Kernel> void run_block(Index block, bool has_barriers, Kernel kernel) {
    blockDim = has_barriers ? Index{3, 1} : block;
    if (has_barriers) {
        std::barrier<> barrier(blockDim.x);
        block_barrier = &barrier;
        std::vector<std::jthread> threads;
        for (int x = 0; x < blockDim.x; x++) threads.emplace_back([=] { threadIdx = {x, 0}, kernel(); });
    } else {
        for (threadIdx.y = 0; threadIdx.y < block.y; threadIdx.y++)
            for (threadIdx.x = 0; threadIdx.x < block.x; threadIdx.x++) kernel();
    }
}

template <class Argument> Argument take(const std::string& packed, size_t& at) {
    Argument value{};
    at += -at % alignof(Argument) + sizeof value;
    if (at <= packed.size()) memcpy(&value, packed.data() + at - sizeof value, sizeof value);
    return value;
}

// Empty if the arguments that pycuda packed do not fit the kernel's own parameters.
template <class... Arguments>
std::function<void()> bind_launch(void (*kernel)(Arguments...), bool has_barriers, Index grid, Index block,
                                  const std::string& packed) {
    size_t at = 0;
    std::tuple<Arguments...> arguments{take<Arguments>(packed, at)...};
    if (at != packed.size()) return {};
    return [=] {
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = grid.x - 1; blockIdx.x >= 0; blockIdx.x--)  // a GPU promises no order either
                run_block(block, has_barriers, [&] { std::apply(kernel, arguments); });
    };
}

#define LAUNCHER(name, has_barriers)                                                                             \
    extern "C" void bind_##name(Index grid, Index block, const std::string& packed, std::function<void()>& out) { \
        out = bind_launch(name, has_barriers, grid, block, packed);                                              \
    }
