summary: The LCW-YOLO paper's model, with LA2C2f, CAIM and Wise-IoU v3
base: yolo12m
options: {caim: backbone, position: parallel}
recipe: {iou_loss: wise}
# The rows of the paper's Tables 4 to 6, all with the baseline's loss.
variants:
  caim: {position: 7x7, iou_loss: ciou}
  caim-la2c2f: {iou_loss: ciou}
  mcam: {position: 7x7, caim_attention: mcam, iou_loss: ciou}
  caim-in-neck: {position: 7x7, caim: neck, iou_loss: ciou}
  spliced: {position: spliced, iou_loss: ciou}
  sequential: {position: sequential, iou_loss: ciou}
parameters: 19897175
gflops: 67.59
