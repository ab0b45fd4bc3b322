// Just enough CUDA to run the kernels' own source on a CPU, under a sanitizer.
//
// Each thread of a block is a real thread, so a missing __syncthreads is a real race. Blocks run one
// after another, which lets a static variable serve as shared memory.
#pragma once

#include <algorithm>
#include <barrier>
#include <cmath>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) alignas(bytes)

using std::min;
using cudaStream_t = struct CUstream_st*;
enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorInvalidConfiguration = 9 };

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline thread_local dim3 threadIdx, blockIdx;

namespace shim {
constexpr unsigned kWarpSize = 32;
inline thread_local std::barrier<>* block;
}  // namespace shim

inline void __syncthreads() { shim::block->arrive_and_wait(); }

template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             size_t, cudaStream_t) {
  const unsigned blocks = grid.x * grid.y * grid.z;
  if (!blocks || grid.y > 65535 || grid.z > 65535 || block.x > 1024 || block.x % shim::kWarpSize) {
    return cudaErrorInvalidConfiguration;
  }
  std::barrier<> in_step(block.x), block_done(block.x);
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < block.x; ++thread) {
    threads.emplace_back([&, thread] {
      threadIdx = dim3(thread, 0, 0);
      shim::block = &in_step;
      for (unsigned i = 0; i < blocks; ++i) {
        blockIdx = dim3(i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y);
        kernel(*static_cast<Argument*>(arguments[0]));
        block_done.arrive_and_wait();
      }
    });
  }
  return cudaSuccess;
}
