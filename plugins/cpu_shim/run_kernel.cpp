// Runs one deformable conv on the CPU: run_kernel fp16|fp32 BATCH HEIGHT WIDTH INPUTS OUTPUTS
//
// Features, fields, kernel and bias come on standard input, and the result goes to standard
// output. Each buffer has its exact size, so that a sanitizer sees any access past its end.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>

#include "../deform_conv/deform_conv.h"

namespace {

struct Buffer {
  explicit Buffer(size_t bytes) : bytes(bytes) {
    if (posix_memalign(&data, 256, bytes)) std::abort();
    std::memset(data, 0xFF, bytes);  // NaN, so that an output left unwritten shows
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { std::free(data); }
  size_t bytes;
  void* data;
};

}  // namespace

int main(int count, char** arguments) {
  if (count != 7) return 2;
  const bool half = std::string(arguments[1]) == "fp16";
  int sizes[5];
  for (int i = 0; i < 5; ++i) sizes[i] = std::stoi(arguments[2 + i]);
  const auto [batch, height, width, inputs, outputs] = sizes;
  const int element = half ? 2 : 4, pixels = batch * height * width;
  const int fields = half ? edgedet::kPaddedFields : edgedet::kFields;

  std::deque<Buffer> given;
  for (int values : {pixels * inputs, pixels * fields, edgedet::kTaps * inputs * outputs, outputs}) {
    const Buffer& buffer = given.emplace_back(values * element);
    if (std::fread(buffer.data, 1, buffer.bytes, stdin) != buffer.bytes) return 2;
  }
  const Buffer result(pixels * outputs * element);
  const edgedet::DeformConv problem{given[0].data, given[1].data, given[2].data, given[3].data,
                                    result.data, batch, height, width, inputs, outputs};
  if ((half ? edgedet_deform_conv_fp16 : edgedet_deform_conv_fp32)(&problem, nullptr)) return 3;
  return std::fwrite(result.data, 1, result.bytes, stdout) != result.bytes;
}
