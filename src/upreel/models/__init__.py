"""Loads neural networks and turns them into the layers that engines run. Nothing here knows about video.

Start with `loading.load_model` and `model.Model`. A float ONNX graph is traced at one size (`trace`), described
(`facts`), and lowered (`lowering`, `fusion`) to `layers`, which a `program.Program` puts in order. The built-in
models skip tracing: `quantised` reads their int8 weights, and `int8` defines their arithmetic.
"""
