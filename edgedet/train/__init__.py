"""Training on crops, on a CPU or with CUDA."""
