summary: A baseline; reads Ultralytics checkpoints
family: yolo12
options:
  stem_width: 32
  stages: [[64, 32, 128], [128, 64, 256], [256, 128, 256], [512, 256, 512]]
  neck_widths: [128, 256, 512]
size: 640
parameters: 9231267
gflops: 23.17
