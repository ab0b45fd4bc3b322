summary: LCW-YOLO on YOLO12n
base: yolo12n
options: {caim: backbone, position: parallel}
recipe: {iou_loss: wise}
size: 512
parameters: 2537135
gflops: 7.14
