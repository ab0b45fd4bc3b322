// CUDA's half-precision types and the intrinsics that the kernels use, with the same rounding.
#pragma once

using __half = _Float16;

struct alignas(4) __half2 {
  __half x, y;
};

inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return static_cast<__half>(value); }
inline float __low2float(__half2 pair) { return pair.x; }
inline float __high2float(__half2 pair) { return pair.y; }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half(x), __float2half(y)}; }
inline __half2 __float2half2_rn(float value) { return __floats2half2_rn(value, value); }

inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return __floats2half2_rn(__low2float(a) * __low2float(b) + __low2float(c),
                           __high2float(a) * __high2float(b) + __high2float(c));
}

inline __half2 __hmul2(__half2 a, __half2 b) { return __hfma2(a, b, {}); }
