// For benchmarks only: the usual way, which writes a column matrix for a GEMM to read back.
#include <cuda_fp16.h>

#include "../deform_conv/bilinear.cuh"
#include "../deform_conv/deform_conv.h"

namespace edgedet {
namespace {

constexpr int kThreads = 256;

// The grid runs over pixels, input channels and the batch.
__global__ void im2col_fp16(DeformConv problem) {
  const int pixels = problem.height * problem.width;
  const int pixel = blockIdx.x * kThreads + threadIdx.x;
  if (pixel >= pixels) return;
  const size_t channel = blockIdx.z * problem.inputs + blockIdx.y;
  const __half* plane = static_cast<const __half*>(problem.features) + channel * pixels;
  const __half* fields =
      static_cast<const __half*>(problem.fields) + blockIdx.z * kFields * pixels + pixel;
  __half* column = static_cast<__half*>(problem.output) + channel * kTaps * pixels + pixel;
  for (int tap = 0; tap < kTaps; ++tap) {
    const Corners place = corners(
        pixel / problem.width, pixel % problem.width, tap, __half2float(fields[2 * tap * pixels]),
        __half2float(fields[(2 * tap + 1) * pixels]),
        __half2float(fields[(2 * kTaps + tap) * pixels]), problem.height, problem.width);
    float sample = 0.0f;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      sample += place.weight[corner] * __half2float(plane[place.pixel[corner]]);
    }
    column[tap * pixels] = __float2half(sample);
  }
}

}  // namespace
}  // namespace edgedet

// Features and fields are [batch][channel][y][x]; the output is [batch][input][tap][y][x].
extern "C" int edgedet_im2col_fp16(const edgedet::DeformConv* problem, cudaStream_t stream) {
  using namespace edgedet;
  const dim3 grid(pieces(problem->height * problem->width, kThreads), problem->inputs,
                  problem->batch);
  void* arguments[] = {const_cast<DeformConv*>(problem)};
  return cudaLaunchKernel(im2col_fp16, grid, dim3(kThreads), arguments, 0, stream);
}
