summary: The wheat paper's baseline; reads Ultralytics checkpoints
family: yolo11
options:
  stem_width: 16
  # Entering, hidden and leaving width at strides 4, 8, 16 and 32.
  stages: [[32, 16, 64], [64, 32, 128], [128, 64, 128], [256, 128, 256]]
  neck_widths: [64, 128, 256]
size: 640
parameters: 2582347
gflops: 6.37
