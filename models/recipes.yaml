# Hyperparameters by name, for any model. edgedet/train/recipe.py has the defaults and meanings.
default: {}

wheat: {colour_change: 1.0, rendered_share: 0.04}

# Sections 4.1.3 to 4.1.6 of the wheat paper.
lsm-yolo-paper:
  size: 1024
  epochs: 300
  batch_size: 64
  validation_share: 0.2
  validate_every: 5
  patience: 20
  best_by: map50
  optimizer: sgd
  learning_rate: 0.02
  weight_decay: 0.0005
  restart_epochs: 50
  easing_epochs: 0
  on_grid_share: 0.0
  smallest_zoom: 0.8
  largest_zoom: 1.2
  stretch: 0.0
  flips: both
  rotation: 15.0
  perspective: 0.2
  mosaic: 0.5
  mixup: 1.0
  mixup_alpha: 0.2
  colour: jitter
  class_loss: focal
  iou_weight: 2.0
  smooth_l1_weight: 2.0
  auxiliary_weight: 0.5

# Section 3.2 of the LCW-YOLO paper. It gives no zoom, flips or loss weights; these are YOLO's usual ones.
lcw-yolo-paper:
  size: 640
  epochs: 400
  batch_size: 36
  crops_per_pass: 18
  validate_every: 1
  optimizer: adamw
  learning_rate: 0.0001
  weight_decay: 0.0005
  easing_epochs: 0
  smallest_zoom: 0.5
  largest_zoom: 1.5
  stretch: 0.0
  flips: mirror
  mosaic: 1.0
  mixup: 0.2
  iou_loss: ciou
  class_weight: 0.5
  iou_weight: 7.5
  side_weight: 1.5
  nms_overlap: 0.7
