summary: Any desk or board CPU, through ONNX Runtime
# Each precision with the passes, from edgedet/export/passes/, that turn the float graph into it.
precisions:
  fp32: []
  int8: [pack_stem, upsample_by_gather, pool_by_conv, outputs_by_matmul, quantize]
