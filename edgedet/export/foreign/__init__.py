"""Making a source graph from an ONNX file that Ultralytics exported."""
