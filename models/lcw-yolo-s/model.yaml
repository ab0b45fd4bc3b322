summary: LCW-YOLO on YOLO12s
base: yolo12s
options: {caim: backbone, position: parallel}
recipe: {iou_loss: wise}
parameters: 9173255
gflops: 22.56
