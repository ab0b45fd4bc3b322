summary: Any desk or board CPU
backend: onnxruntime
default_precision: fastest
# Each precision with the passes, from edgedet/export/passes/, that turn the float graph into it.
precisions:
  fp32: [deform, sparse_boxes]
  int8: [deform, upsample_by_gather, pool_by_conv, outputs_by_matmul, quantize, pack_stem, sparse_boxes]
# A second graph of the same precision, which the bundle carries where it is faster.
for_openvino:
  fp32: [deform_as_onnx_op]
  int8: [quantize_conv_inputs, deform_as_onnx_op]
