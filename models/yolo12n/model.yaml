summary: A baseline; reads Ultralytics checkpoints
family: yolo12
options:
  stem_width: 16
  stages: [[32, 16, 64], [64, 32, 128], [128, 64, 128], [256, 128, 256]]
  neck_widths: [64, 128, 256]
size: 640
parameters: 2556923
gflops: 7.3
