// Modulated deformable 3x3 convolution at stride 1 and padding 1. Needs no TensorRT header.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

namespace edgedet {

constexpr int kTaps = 9;
// A (y, x) offset for each tap in reading order, then each tap's mask logit.
constexpr int kFields = 3 * kTaps;
// Channels-last tensors pad their channels to a multiple of 8.
constexpr int kPaddedFields = 32;
// The FP16 path takes input and output widths that are multiples of this.
constexpr int kChannelBlock = 32;

// Device pointers, all to FP16 or all to FP32, aligned to 32 bytes.
struct DeformConv {
  const void* features;
  const void* fields;
  const void* kernel;  // [tap][input][output]
  const void* bias;
  void* output;
  int batch, height, width, inputs, outputs;
};

__host__ __device__ constexpr int pieces(int length, int piece) {
  return (length + piece - 1) / piece;
}

// The kernels index with 32 bits, which costs fewer registers.
inline bool is_addressable(const DeformConv& problem) {
  const int widest = std::max({problem.inputs, problem.outputs, kPaddedFields});
  const int least =
      std::min({problem.batch, problem.height, problem.width, problem.inputs, problem.outputs});
  return least > 0 && 1.0 * problem.batch * problem.height * problem.width * widest < 2e9;
}

}  // namespace edgedet

// Each queues one kernel, allocates nothing, and returns a cudaError_t.
extern "C" {
// Features, fields and output are [batch][y][x][channel].
int edgedet_deform_conv_fp16(const edgedet::DeformConv* problem, cudaStream_t stream);
// Features, fields and output are [batch][channel][y][x].
int edgedet_deform_conv_fp32(const edgedet::DeformConv* problem, cudaStream_t stream);
}
