// The 16x16x16 row-major tensor-core operations, with CUDA's alignment rules enforced.
//
// As on a GPU, a fragment is spread over the warp: each lane answers for half of one row.
#pragma once

#include <cassert>
#include <cstdint>

#include "cuda_fp16.h"
#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum layout_t { mem_row_major };

constexpr int kSide = 16, kPerLane = 8;

template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment;

template <>
struct fragment<matrix_a, kSide, kSide, kSide, __half, row_major> {
  float row[kSide];
};

template <>
struct fragment<matrix_b, kSide, kSide, kSide, __half, row_major> {
  float columns[kSide][kPerLane];
};

template <>
struct fragment<accumulator, kSide, kSide, kSide, float> {
  float values[kPerLane];
};

using Left = fragment<matrix_a, kSide, kSide, kSide, __half, row_major>;
using Right = fragment<matrix_b, kSide, kSide, kSide, __half, row_major>;
using Accumulator = fragment<accumulator, kSide, kSide, kSide, float>;

inline unsigned own_row() { return threadIdx.x % shim::kWarpSize / 2; }
inline unsigned own_column() { return threadIdx.x % 2 * kPerLane; }

template <class Element>
void check_alignment(const Element* matrix, unsigned pitch) {
  assert(reinterpret_cast<uintptr_t>(matrix) % 32 == 0 && pitch * sizeof(Element) % 16 == 0);
}

inline void load_matrix_sync(Left& a, const __half* matrix, unsigned pitch) {
  check_alignment(matrix, pitch);
  std::copy_n(matrix + own_row() * pitch, kSide, a.row);
}

inline void load_matrix_sync(Right& b, const __half* matrix, unsigned pitch) {
  check_alignment(matrix, pitch);
  for (int k = 0; k < kSide; ++k) {
    std::copy_n(matrix + k * pitch + own_column(), kPerLane, b.columns[k]);
  }
}

inline void fill_fragment(Accumulator& sums, float value) {
  std::fill_n(sums.values, kPerLane, value);
}

inline void mma_sync(Accumulator& result, const Left& a, const Right& b, const Accumulator& sums) {
  for (int i = 0; i < kPerLane; ++i) {
    float sum = sums.values[i];
    for (int k = 0; k < kSide; ++k) sum += a.row[k] * b.columns[k][i];
    result.values[i] = sum;
  }
}

inline void store_matrix_sync(float* matrix, const Accumulator& sums, unsigned pitch, layout_t) {
  check_alignment(matrix, pitch);
  std::copy_n(sums.values, kPerLane, matrix + own_row() * pitch + own_column());
}

}  // namespace nvcuda::wmma
