// The fused FP16 path, on tensor cores from sm_70 up.
//
// A block owns a patch of pixels and 32 output channels. It gathers all nine taps' samples into a
// shared tile and multiplies that straight away, so no column matrix is ever written to memory.
// The taps are gathered side by side: a small map has too few patches to hide a chain of loads.
#include <cuda_fp16.h>
#include <mma.h>

#include "bilinear.cuh"
#include "deform_conv.h"

namespace edgedet {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int kLanes = 32, kWarps = 6, kThreads = kWarps * kLanes;
constexpr int kFragment = 16;
// Compact patches make neighbouring taps hit the same cache lines.
constexpr int kPatchWidth = 8, kPatchHeight = 4, kPixels = kPatchWidth * kPatchHeight;
constexpr int kPixelFragments = kPixels / kFragment;
constexpr int kVectorWidth = 8, kVectorsPerPixel = kChannelBlock / kVectorWidth;
// A warp multiplies one row of taps by one half of the outputs.
constexpr int kTapRows = 3, kTapsPerRow = kTaps / kTapRows, kHalves = kChannelBlock / kFragment;
constexpr int kSteps = kTapsPerRow * kHalves;
// Padded rows spread a fragment's loads over the shared-memory banks.
constexpr int kSamplePitch = kTaps * kChannelBlock + 8, kSumPitch = kChannelBlock + 4;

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

struct __align__(32) Tile {
  Vector samples[kPixels][kSamplePitch / kVectorWidth];
  float sums[kTapRows][kPixels][kSumPitch];
  Tap taps[kPixels * kTaps];
};

using Samples =
    wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, __half, wmma::row_major>;
using Weights =
    wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, __half, wmma::row_major>;
using Sums = wmma::fragment<wmma::accumulator, kFragment, kFragment, kFragment, float>;

// Tensor cores need a whole patch, so a pixel past the edge repeats the last one.
__device__ __forceinline__ void place_taps(Tile& tile, const DeformConv& problem, int top,
                                           int left) {
  const int height = problem.height, width = problem.width;
#pragma unroll
  for (int first = 0; first < kPixels * kTaps; first += kThreads) {
    const int index = first + threadIdx.x, pixel = index / kTaps, tap = index % kTaps;
    if (pixel >= kPixels) break;
    const int y = min(top + pixel / kPatchWidth, height - 1);
    const int x = min(left + pixel % kPatchWidth, width - 1);
    const __half* fields = static_cast<const __half*>(problem.fields) +
                           ((blockIdx.z * height + y) * width + x) * kPaddedFields;
    const __half2 offset = reinterpret_cast<const __half2*>(fields)[tap];
    const Corners place = corners(y, x, tap, __low2float(offset), __high2float(offset),
                                  __half2float(fields[2 * kTaps + tap]), height, width);
    Tap own;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      own.pixel[corner] = place.pixel[corner];
      own.weight[corner] = __float2half2_rn(place.weight[corner]);
    }
    tile.taps[index] = own;
  }
}

// `channels` is the first of a block of channels, in the image's first pixel.
__device__ __forceinline__ void gather(Tile& tile, const Vector* channels, int pitch) {
  constexpr int kTapsPerPass = kThreads / kVectorsPerPixel;
  static_assert(kPixels * kTaps % kTapsPerPass == 0, "every pass is full");
  const int part = threadIdx.x % kVectorsPerPixel;
#pragma unroll
  for (int first = 0; first < kPixels * kTaps; first += kTapsPerPass) {
    const int index = first + threadIdx.x / kVectorsPerPixel;
    const Tap tap = tile.taps[index];
    Vector sample;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      Vector value;
      copy(value, channels[tap.pixel[corner] * pitch + part]);
#pragma unroll
      for (int i = 0; i < kVectorWidth / 2; ++i) {
        sample.pair[i] = corner ? __hfma2(value.pair[i], tap.weight[corner], sample.pair[i])
                                : __hmul2(value.pair[i], tap.weight[corner]);
      }
    }
    copy(tile.samples[index / kTaps][index % kTaps * kVectorsPerPixel + part], sample);
  }
}

// Adds up the rows of taps and the bias, and writes the patch's pixels that lie inside the map.
__device__ __forceinline__ void store(const Tile& tile, const DeformConv& problem,
                                      const Vector& bias, int top, int left) {
  const int pixel = threadIdx.x / kVectorsPerPixel, part = threadIdx.x % kVectorsPerPixel;
  const int y = top + pixel / kPatchWidth, x = left + pixel % kPatchWidth;
  if (pixel >= kPixels || y >= problem.height || x >= problem.width) return;
  Vector result;
#pragma unroll
  for (int i = 0; i < kVectorWidth / 2; ++i) {
    float low = __low2float(bias.pair[i]), high = __high2float(bias.pair[i]);
#pragma unroll
    for (int row = 0; row < kTapRows; ++row) {
      low += tile.sums[row][pixel][part * kVectorWidth + 2 * i];
      high += tile.sums[row][pixel][part * kVectorWidth + 2 * i + 1];
    }
    result.pair[i] = __floats2half2_rn(low, high);
  }
  const int place = (blockIdx.z * problem.height + y) * problem.width + x;
  Vector* output = static_cast<Vector*>(problem.output) + blockIdx.y * kVectorsPerPixel + part;
  copy(output[place * (problem.outputs / kVectorWidth)], result);
}

// The grid runs over patches, blocks of outputs and the batch.
__global__ void __launch_bounds__(kThreads) deform_conv_fp16(DeformConv problem) {
  __shared__ Tile tile;
  const int warp = threadIdx.x / kLanes, row = warp / kHalves, half = warp % kHalves;
  const int across = pieces(problem.width, kPatchWidth), pitch = problem.inputs / kVectorWidth;
  const int top = blockIdx.x / across * kPatchHeight, left = blockIdx.x % across * kPatchWidth;
  const Vector* features = static_cast<const Vector*>(problem.features) +
                           blockIdx.z * problem.height * problem.width * pitch;
  const __half* kernel =
      static_cast<const __half*>(problem.kernel) + blockIdx.y * kChannelBlock + half * kFragment;
  Vector bias;
  copy(bias, static_cast<const Vector*>(
                 problem.bias)[blockIdx.y * kVectorsPerPixel + threadIdx.x % kVectorsPerPixel]);
  place_taps(tile, problem, top, left);

  Sums sums[kPixelFragments];
#pragma unroll
  for (Sums& each : sums) wmma::fill_fragment(each, 0.0f);
  for (int input = 0; input < problem.inputs; input += kChannelBlock) {
    // Asked for first, so that they arrive while the samples are gathered.
    Weights weights[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int tap = row * kTapsPerRow + step / kHalves;
      const int first = tap * problem.inputs + input + step % kHalves * kFragment;
      wmma::load_matrix_sync(weights[step], kernel + first * problem.outputs, problem.outputs);
    }
    __syncthreads();  // the taps are placed, and the last samples have been read
    gather(tile, features + input / kVectorWidth, pitch);
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kPixelFragments; ++i) {
        const __half* patch = reinterpret_cast<const __half*>(tile.samples[i * kFragment]);
        Samples samples;
        wmma::load_matrix_sync(samples, patch + (row * kSteps + step) * kFragment, kSamplePitch);
        wmma::mma_sync(sums[i], samples, weights[step], sums[i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kPixelFragments; ++i) {
    wmma::store_matrix_sync(&tile.sums[row][i * kFragment][half * kFragment], sums[i], kSumPitch,
                            wmma::mem_row_major);
  }
  __syncthreads();
  store(tile, problem, bias, top, left);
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
  const dim3 grid(patches, problem->outputs / kChannelBlock, problem->batch);
  void* arguments[] = {const_cast<DeformConv*>(problem)};
  return cudaLaunchKernel(deform_conv_fp16, grid, dim3(kThreads), arguments, 0, stream);
}
