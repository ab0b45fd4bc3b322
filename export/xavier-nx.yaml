summary: Jetson Xavier NX (sm_72, two DLAs), JetPack 5.1
backend: tensorrt
default_precision: fp16
precisions:
  fp32: [deform]
  fp16: [deform, to_half]
  int8: [quantize_symmetric, deform]
