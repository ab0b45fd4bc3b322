// Where one tap of one pixel samples. Always in FP32: half precision steps by 1/8 px from 128 up.
#pragma once

#include <cuda_runtime.h>

namespace edgedet {

// Four pixels that are always inside the map; one that stands in for an outside pixel weighs 0.
struct Corners {
  int pixel[4];
  float weight[4];  // the mask included
};

struct Neighbours {
  int index[2];
  float weight[2];
};

__device__ __forceinline__ Neighbours neighbours(int cell, float offset, int length) {
  // Splitting the offset before adding the cell keeps its fraction exact on a map of any size.
  // The clamp keeps a far offset from overflowing an int.
  const float reach = static_cast<float>(length + 2);
  offset = fminf(fmaxf(offset, -reach), reach);
  const float whole = floorf(offset);
  const float fraction = offset - whole;
  Neighbours result;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int index = cell + static_cast<int>(whole) + side;
    const bool inside = index >= 0 && index < length;
    result.index[side] = inside ? index : 0;
    result.weight[side] = inside ? (side ? fraction : 1.0f - fraction) : 0.0f;
  }
  return result;
}

__device__ __forceinline__ Corners corners(int y, int x, int tap, float offset_y, float offset_x,
                                           float mask_logit, int height, int width) {
  const Neighbours rows = neighbours(y + tap / 3 - 1, offset_y, height);
  const Neighbours columns = neighbours(x + tap % 3 - 1, offset_x, width);
  const float mask = 1.0f / (1.0f + expf(-mask_logit));
  Corners result;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    result.pixel[corner] = rows.index[corner / 2] * width + columns.index[corner % 2];
    result.weight[corner] = rows.weight[corner / 2] * columns.weight[corner % 2] * mask;
  }
  return result;
}

}  // namespace edgedet
