"""The GPU engines: Triton kernels, and the same layers in PyTorch. Both also run on a CPU, for testing."""
