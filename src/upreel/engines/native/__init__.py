"""The CPU engine: kernels emitted through llvmlite, run row by row through small ring buffers."""
