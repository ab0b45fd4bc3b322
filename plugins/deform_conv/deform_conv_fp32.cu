// The fused FP32 path: a thread sums one tap of one pixel for 32 outputs, then a block adds up taps.
#include "bilinear.cuh"
#include "deform_conv.h"

namespace edgedet {
namespace {

constexpr int kPixels = 32, kThreads = kTaps * kPixels;

// The grid runs over pixels, blocks of outputs and the batch.
__global__ void __launch_bounds__(kThreads) deform_conv_fp32(DeformConv problem) {
  __shared__ float by_tap[kTaps][kChannelBlock][kPixels];
  const int pixels = problem.height * problem.width;
  const int tap = threadIdx.x / kPixels, lane = threadIdx.x % kPixels;
  // A thread past the end repeats the last pixel and stores nothing.
  const int own_pixel = blockIdx.x * kPixels + lane, pixel = min(own_pixel, pixels - 1);
  const int image = blockIdx.z, first_output = blockIdx.y * kChannelBlock;
  const int outputs = min(kChannelBlock, problem.outputs - first_output);
  const float* fields = static_cast<const float*>(problem.fields) + image * kFields * pixels + pixel;
  const float* kernel = static_cast<const float*>(problem.kernel) + first_output;
  const Corners place =
      corners(pixel / problem.width, pixel % problem.width, tap, fields[2 * tap * pixels],
              fields[(2 * tap + 1) * pixels], fields[(2 * kTaps + tap) * pixels], problem.height,
              problem.width);

  float sums[kChannelBlock] = {};
  for (int input = 0; input < problem.inputs; ++input) {
    const float* plane =
        static_cast<const float*>(problem.features) + (image * problem.inputs + input) * pixels;
    const float* weights = kernel + (tap * problem.inputs + input) * problem.outputs;
    float sample = 0.0f;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      sample += place.weight[corner] * plane[place.pixel[corner]];
    }
#pragma unroll
    for (int i = 0; i < kChannelBlock; ++i) {
      if (i < outputs) sums[i] += sample * weights[i];
    }
  }
#pragma unroll
  for (int i = 0; i < kChannelBlock; ++i) by_tap[tap][i][lane] = sums[i];
  __syncthreads();

  if (own_pixel >= pixels) return;
  const float* bias = static_cast<const float*>(problem.bias) + first_output;
  float* output =
      static_cast<float*>(problem.output) + (image * problem.outputs + first_output) * pixels + pixel;
  for (int i = tap; i < outputs; i += kTaps) {
    float sum = bias[i];
#pragma unroll
    for (int each = 0; each < kTaps; ++each) sum += by_tap[each][i][lane];
    output[i * pixels] = sum;
  }
}

}  // namespace
}  // namespace edgedet

int edgedet_deform_conv_fp32(const edgedet::DeformConv* problem, cudaStream_t stream) {
  using namespace edgedet;
  if (!is_addressable(*problem)) return cudaErrorInvalidValue;
  const dim3 grid(pieces(problem->height * problem->width, kPixels),
                  pieces(problem->outputs, kChannelBlock), problem->batch);
  void* arguments[] = {const_cast<DeformConv*>(problem)};
  return cudaLaunchKernel(deform_conv_fp32, grid, dim3(kThreads), arguments, 0, stream);
}
