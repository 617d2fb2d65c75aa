"""The networks, their registry, and the ONNX Runtime and PyTorch backends that run them."""
