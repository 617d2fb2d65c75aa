"""ONNX Runtime runs networks on a CPU, and PyTorch on a GPU."""
