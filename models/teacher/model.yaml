summary: ImageNet's ConvNeXt under a wide head, to distil from
family: pretrained
options: {backbone: convnext_tiny.fb_in22k, head_width: 128, levels: 1}
size: 512
parameters: 13062245
gflops: 66.21
