summary: LSM-YOLO on a fixed grid, in ops that an Edge TPU runs at any size
family: lsm_yolo
options:
  stem_width: 16
  stages: [[32, 8, 32], [32, 16, 64], [64, 32, 64], [64, 128, 256]]
  neck_widths: [32, 32, 64, 256]
  head_width: 32
  for_tpu: true
size: 512
parameters: 1244574
gflops: 2.94
recipes:
  wheat: {colour_change: 1.0, rendered_share: 0.04}
