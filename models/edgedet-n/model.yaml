summary: Our own, shaped for latency on edge hardware
family: edgedet
options: {stem_width: 16, widths: [48, 80, 64], hidden_widths: [32, 64, 48], head_width: 32, levels: 1}
size: 512
# For one class, after folding batch norm; GFLOPs are 2 x MACs at 640 px. A test recomputes both.
parameters: 298117
gflops: 1.15
