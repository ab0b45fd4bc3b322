summary: Jetson Orin Nano (sm_87), JetPack 5.1 or later
backend: tensorrt
default_precision: fp16
precisions:
  fp32: [deform]
  fp16: [deform, to_half]
  int8: [quantize_symmetric, deform]
