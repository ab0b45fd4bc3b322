"""TFLite, on Edge TPUs or on the CPU."""
