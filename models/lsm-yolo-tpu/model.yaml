summary: LSM-YOLO on a fixed grid, in ops that an Edge TPU runs at any size
base: lsm-yolo
options: {for_tpu: true}
parameters: 1244574
gflops: 2.94
