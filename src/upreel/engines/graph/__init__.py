"""Engines that hand a whole ONNX graph to another runtime."""
