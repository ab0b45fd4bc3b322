summary: Coral Edge TPU, on USB or PCIe
backend: tflite
default_precision: int8
precisions:
  int8: [rewrite_for_tpu]
