// The deformable conv as a TensorRT plugin, for TensorRT 8.5 to 10.
//
// Its kernel and bias are inputs, so it has no state to copy, free or serialise.
#include <NvInferRuntime.h>

#include <new>
#include <string>

#include "deform_conv.h"

namespace edgedet {
namespace {

using namespace nvinfer1;

// TensorRT has a ModulatedDeformConv2d of its own, and matches ONNX nodes by this name alone.
constexpr char kName[] = "EdgedetDeformConv";
constexpr char kVersion[] = "1";

enum Position { kFeatures, kOffsetsAndMask, kKernel, kBias, kOutput };

class DeformConvPlugin final : public IPluginV2DynamicExt {
 public:
  const char* getPluginType() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }

  IPluginV2DynamicExt* clone() const noexcept override {
    auto* copy = new (std::nothrow) DeformConvPlugin;
    if (copy) copy->namespace_ = namespace_;
    return copy;
  }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}

  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const noexcept override {
    return inputs[kFeatures];
  }
  DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t,
                                IExprBuilder&) noexcept override {
    DimsExprs output = inputs[kFeatures];
    output.d[1] = inputs[kBias].d[0];
    return output;
  }

  // May look only at the tensors up to `position`.
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t,
                                 int32_t) noexcept override {
    const PluginTensorDesc& tensor = tensors[position];
    if (tensor.type != tensors[kFeatures].type) return false;
    const bool linear = tensor.format == TensorFormat::kLINEAR;
    if (tensor.type != DataType::kHALF) return tensor.type == DataType::kFLOAT && linear;
    if (position == kKernel || position == kBias) return linear;
    return tensor.format == TensorFormat::kHWC8 &&
           (position == kOffsetsAndMask || tensor.dims.d[1] % kChannelBlock == 0);
  }
  void configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                       int32_t) noexcept override {}
  size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                          int32_t) const noexcept override {
    return 0;
  }

  int32_t enqueue(const PluginTensorDesc* input_types, const PluginTensorDesc* output_types,
                  const void* const* inputs, void* const* outputs, void*,
                  cudaStream_t stream) noexcept override {
    const Dims& shape = input_types[kFeatures].dims;
    const DeformConv problem{inputs[kFeatures],
                             inputs[kOffsetsAndMask],
                             inputs[kKernel],
                             inputs[kBias],
                             outputs[0],
                             static_cast<int>(shape.d[0]),
                             static_cast<int>(shape.d[2]),
                             static_cast<int>(shape.d[3]),
                             static_cast<int>(shape.d[1]),
                             static_cast<int>(output_types[0].dims.d[1])};
    return input_types[kFeatures].type == DataType::kHALF
               ? edgedet_deform_conv_fp16(&problem, stream)
               : edgedet_deform_conv_fp32(&problem, stream);
  }

 private:
  std::string namespace_;
};

class DeformConvCreator final : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &no_fields_; }

  IPluginV2* createPlugin(const char*, const PluginFieldCollection*) noexcept override {
    auto* plugin = new (std::nothrow) DeformConvPlugin;
    if (plugin) plugin->setPluginNamespace(namespace_.c_str());
    return plugin;
  }
  IPluginV2* deserializePlugin(const char* name, const void*, size_t) noexcept override {
    return createPlugin(name, &no_fields_);
  }

 private:
  std::string namespace_;
  PluginFieldCollection no_fields_{};
};

REGISTER_TENSORRT_PLUGIN(DeformConvCreator);

}  // namespace
}  // namespace edgedet
