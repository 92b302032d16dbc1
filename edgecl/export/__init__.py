"""From the network's graph to a checked ONNX file."""
