summary: The wheat paper's model, with LAE, a P2 level and the Dynamic Head
family: lsm_yolo
options:
  stem_width: 16
  # Entering, hidden and leaving width at strides 4, 8, 16 and 32.
  stages: [[32, 8, 32], [32, 16, 64], [64, 32, 64], [64, 128, 256]]
  neck_widths: [32, 32, 64, 256]
  head_width: 32
# The rows of the paper's Tables 1 and 3.
variants:
  lae-only:
    stages: [[32, 8, 32], [32, 16, 64], [64, 32, 64], [64, 32, 128]]
    neck_widths: [32, 64, 64]
    head_width: 48
    p2: false
    head: plain
  no-attention: {head: plain}
  se: {head: se}
  cbam: {head: cbam}
  self-attention: {head: self-attention}
tpu_variant: lsm-yolo-tpu
size: 512
parameters: 1292298
gflops: 3.54
