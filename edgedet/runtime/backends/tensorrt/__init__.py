"""TensorRT 8.5, 10 and 11."""
