summary: A baseline; reads Ultralytics checkpoints
family: yolo11
options:
  stem_width: 64
  stages: [[128, 64, 256], [256, 128, 512], [512, 256, 512], [512, 256, 512]]
  neck_widths: [256, 512, 512]
  all_deep: true
size: 640
parameters: 20030803
gflops: 67.76
