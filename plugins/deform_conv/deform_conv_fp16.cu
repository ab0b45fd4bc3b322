// The fused FP16 path, on tensor cores from sm_70 up.
//
// A warp owns a patch of 32 pixels and 32 output channels. For each tap it gathers the patch's
// samples into a small shared tile and multiplies that straight away, so no column matrix is ever
// written to memory. Warps share nothing, so the block never has to synchronise.
#include <cuda_fp16.h>
#include <mma.h>

#include "bilinear.cuh"
#include "deform_conv.h"

namespace edgedet {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int kLanes = 32;
constexpr int kWarps = 4;
// Compact patches make neighbouring taps hit the same cache lines.
constexpr int kPatchWidth = 8, kPatchHeight = kLanes / kPatchWidth;
constexpr int kFragment = 16;
constexpr int kVectorWidth = 8;
constexpr int kVectorsPerPixel = kChannelBlock / kVectorWidth;
constexpr int kPixelsPerPass = kLanes / kVectorsPerPixel;
// Padded rows spread a fragment's loads over the shared-memory banks.
constexpr int kSamplePitch = kChannelBlock + 8, kSumPitch = kChannelBlock + 4;

// Eight channels, moved by one 16-byte access.
struct __align__(16) Vector {
  __half2 pair[kVectorWidth / 2];
};

// A plain copy of a Vector would move one pair at a time.
__device__ __forceinline__ void copy(Vector& to, const Vector& from) {
  *reinterpret_cast<uint4*>(&to) = *reinterpret_cast<const uint4*>(&from);
}

struct __align__(16) Tap {
  int pixel[4];
  __half2 weight[4];
};

struct __align__(32) WarpMemory {
  Vector samples[kLanes][kSamplePitch / kVectorWidth];
  float sums[kFragment][kSumPitch];
  Tap taps[kLanes];
};

using Sums = wmma::fragment<wmma::accumulator, kFragment, kFragment, kFragment, float>;

// Fills the tile with each pixel's sample. `channels` is this lane's eight in the first pixel.
__device__ __forceinline__ void gather(WarpMemory& memory, const Vector* channels, int pitch,
                                       int lane) {
#pragma unroll
  for (int first = 0; first < kLanes; first += kPixelsPerPass) {
    const int pixel = first + lane / kVectorsPerPixel;
    const Tap tap = memory.taps[pixel];
    Vector sample;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      Vector value;
      copy(value, channels[tap.pixel[corner] * pitch]);
#pragma unroll
      for (int i = 0; i < kVectorWidth / 2; ++i) {
        sample.pair[i] = corner ? __hfma2(value.pair[i], tap.weight[corner], sample.pair[i])
                                : __hmul2(value.pair[i], tap.weight[corner]);
      }
    }
    copy(memory.samples[pixel][lane % kVectorsPerPixel], sample);
  }
}

// Adds the tile times a 32x32 block of the kernel to the sums, by [pixel half][output half].
__device__ __forceinline__ void multiply(const WarpMemory& memory, const __half* kernel,
                                         int outputs, Sums (&sums)[2][2]) {
  const __half* tile = reinterpret_cast<const __half*>(memory.samples);
#pragma unroll
  for (int input = 0; input < kChannelBlock; input += kFragment) {
    wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, __half, wmma::row_major> a[2];
    wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, __half, wmma::row_major> b[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      wmma::load_matrix_sync(a[i], tile + i * kFragment * kSamplePitch + input, kSamplePitch);
      wmma::load_matrix_sync(b[i], kernel + input * outputs + i * kFragment, outputs);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      wmma::mma_sync(sums[i / 2][i % 2], a[i / 2], b[i % 2], sums[i / 2][i % 2]);
    }
  }
}

// Adds the bias and writes the patch's pixels that lie inside the map.
__device__ __forceinline__ void store(WarpMemory& memory, const Sums (&sums)[2][2],
                                      const DeformConv& problem, int top, int left, int lane) {
  const int part = lane % kVectorsPerPixel;
  const int channels = blockIdx.y * kVectorsPerPixel + part;
  const Vector bias = static_cast<const Vector*>(problem.bias)[channels];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      wmma::store_matrix_sync(&memory.sums[0][i * kFragment], sums[half][i], kSumPitch,
                              wmma::mem_row_major);
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kFragment; first += kPixelsPerPass) {
      const int row = first + lane / kVectorsPerPixel;
      const int pixel = half * kFragment + row;
      const int y = top + pixel / kPatchWidth, x = left + pixel % kPatchWidth;
      const float* sum = &memory.sums[row][part * kVectorWidth];
      Vector result;
#pragma unroll
      for (int i = 0; i < kVectorWidth / 2; ++i) {
        result.pair[i] = __floats2half2_rn(sum[2 * i] + __low2float(bias.pair[i]),
                                           sum[2 * i + 1] + __high2float(bias.pair[i]));
      }
      if (y < problem.height && x < problem.width) {
        const int place = (blockIdx.z * problem.height + y) * problem.width + x;
        Vector* output = static_cast<Vector*>(problem.output);
        copy(output[place * (problem.outputs / kVectorWidth) + channels], result);
      }
    }
    __syncwarp();
  }
}

// The grid runs over patches, blocks of outputs and the batch.
__global__ void __launch_bounds__(kWarps * kLanes) deform_conv_fp16(DeformConv problem) {
  __shared__ WarpMemory memories[kWarps];
  const int warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int height = problem.height, width = problem.width;
  const int patch = blockIdx.x * kWarps + warp, across = pieces(width, kPatchWidth);
  const int top = patch / across * kPatchHeight, left = patch % across * kPatchWidth;
  if (top >= height) return;
  WarpMemory& memory = memories[warp];

  // Tensor cores need every lane, so one past the edge repeats the last pixel and stores nothing.
  const int y = min(top + lane / kPatchWidth, height - 1);
  const int x = min(left + lane % kPatchWidth, width - 1);
  const int image = blockIdx.z * height * width, pitch = problem.inputs / kVectorWidth;
  const __half* fields =
      static_cast<const __half*>(problem.fields) + (image + y * width + x) * kPaddedFields;
  const Vector* features =
      static_cast<const Vector*>(problem.features) + image * pitch + lane % kVectorsPerPixel;
  const __half* kernel = static_cast<const __half*>(problem.kernel) + blockIdx.y * kChannelBlock;

  Sums sums[2][2];
#pragma unroll
  for (int i = 0; i < 4; ++i) wmma::fill_fragment(sums[i / 2][i % 2], 0.0f);

#pragma unroll 1
  for (int tap = 0; tap < kTaps; ++tap) {
    const __half2 offset = reinterpret_cast<const __half2*>(fields)[tap];
    const Corners place = corners(y, x, tap, __low2float(offset), __high2float(offset),
                                  __half2float(fields[2 * kTaps + tap]), height, width);
    Tap own;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      own.pixel[corner] = place.pixel[corner];
      own.weight[corner] = __float2half2_rn(place.weight[corner]);
    }
    memory.taps[lane] = own;
    for (int input = 0; input < problem.inputs; input += kChannelBlock) {
      __syncwarp();  // the taps are written, and the last tile has been read
      gather(memory, features + input / kVectorWidth, pitch, lane);
      __syncwarp();  // the tile is whole, and the taps have been read
      multiply(memory, kernel + (tap * problem.inputs + input) * problem.outputs, problem.outputs,
               sums);
    }
  }
  store(memory, sums, problem, top, left, lane);
}

}  // namespace
}  // namespace edgedet

int edgedet_deform_conv_fp16(const edgedet::DeformConv* problem, cudaStream_t stream) {
  using namespace edgedet;
  if (!is_addressable(*problem) || problem->inputs % kChannelBlock ||
      problem->outputs % kChannelBlock) {
    return cudaErrorInvalidValue;
  }
  const int patches = pieces(problem->height, kPatchHeight) * pieces(problem->width, kPatchWidth);
  const dim3 grid(pieces(patches, kWarps), problem->outputs / kChannelBlock, problem->batch);
  void* arguments[] = {const_cast<DeformConv*>(problem)};
  return cudaLaunchKernel(deform_conv_fp16, grid, dim3(kWarps * kLanes), arguments, 0, stream);
}
