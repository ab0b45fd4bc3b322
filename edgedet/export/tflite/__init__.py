"""From an ONNX graph to a full-integer .tflite file that an Edge TPU runs whole."""
