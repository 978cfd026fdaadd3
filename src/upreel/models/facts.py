"""What a model is, derived from its graph."""

from dataclasses import dataclass
from math import ceil, inf, prod

import onnx

from upreel.errors import Refused
from upreel.models.layers import Size
from upreel.models.trace import Operation, Shape, Trace, Untraceable, trace

# For each size multiple, sizes that have no other small factor. The smallest multiple that works is the model's.
PROBES = {1: (67, 71), 2: (74, 82), 3: (69, 87), 4: (68, 76), 7: (77, 91), 8: (88, 104), 16: (80, 112)}
PROBES |= {32: (160, 224), 64: (320, 448)}
LARGEST_SCALE = 8
PER_PIXEL = {
    *("Abs", "Add", "BatchNormalization", "Cast", "Celu", "Clip", "Concat", "DequantizeLinear", "Div", "Dropout"),
    *("Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Log", "Max", "Min", "Mish"),
    *("Mul", "Neg", "Pow", "PRelu", "QuantizeLinear", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Softplus"),
    *("Shrink", "Sqrt", "Sub", "Sum", "Tanh", "Pad", "Slice", "Split", "Shuffle", "Unshuffle"),
}
ALONG_AN_AXIS = {"Gather", "ReduceMax", "ReduceMean", "ReduceSum", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class Facts:
    scale: int
    channels: int  # of one frame: 1 for luma, 3 for RGB
    window: int  # frames read for each frame made
    halo: int | None  # source pixels around one that can change it; None if the whole frame can
    multiple: int  # sizes are padded to this
    fixed_size: Size | None  # the only size that the graph runs at
    has_frame_axis: bool
    multiply_adds: int  # in convolutions, for one source pixel
    live_values: int  # the most that its tensors hold at one time, for one source pixel

    def input_shape(self, size: Size) -> Shape:
        leading = (self.window, self.channels) if self.has_frame_axis else (self.window * self.channels,)
        return (1, *leading, *size)


def derive_facts(model: onnx.ModelProto, name: str) -> Facts:
    tensor = model.graph.input[0].type.tensor_type
    declared = [max(side.dim_value, 0) for side in tensor.shape.dim]
    if len(declared) not in (4, 5) or tensor.elem_type != onnx.TensorProto.FLOAT:
        raise Refused(f"{name} is not an upscaling model: it must take floats as [N, C, H, W] or [N, frames, C, H, W]")
    *leading, height, width = declared[1:]
    layouts = dict.fromkeys(tuple(side or guess for side in leading) for guess in (3, 1))
    attempts = [*PROBES.items(), *([(0, (height, width))] if height and width else [])]
    reason = ""
    for multiple, size in attempts:
        for layout in layouts:
            try:
                return _facts_at(trace(model, (1, *layout, *size)), multiple)
            except Untraceable as error:
                reason = str(error)
    raise Refused(f"{name} is not an upscaling model that Upreel can run ({reason})")


def _facts_at(traced: Trace, multiple: int) -> Facts:
    """A `multiple` of 0 stands for the graph's own fixed size."""
    before, after = traced.shapes[traced.input], traced.shapes[traced.output]
    height, width = before[-2:]
    scale, channels = (after[-2] // height, prod(after[:-2])) if len(after) > 3 else (0, 0)
    planes = prod(before[:-2])
    is_picture = channels in (1, 3) and planes % channels == 0 and (len(before) == 5 or (planes, channels) != (3, 1))
    if not (is_picture and 1 <= scale <= LARGEST_SCALE and after[-2:] == (height * scale, width * scale)):
        raise Untraceable(f"it turns {list(before)} into {list(after)}, not RGB or luma into a whole multiple of it")
    halo = _halo(traced)
    convs = [each for each in traced.operations if each.kind in ("Conv", "ConvTranspose")]
    return Facts(
        scale=scale,
        channels=channels,
        window=planes // channels,
        halo=None if halo == inf else ceil(halo),
        multiple=multiple or 1,
        fixed_size=None if multiple else (height, width),
        has_frame_axis=len(before) == 5,
        multiply_adds=round(sum(_multiply_adds(conv, traced) for conv in convs)),
        live_values=ceil(_live_values(traced) / (height * width)),
    )


def _live_values(traced: Trace) -> int:
    last_readers = {name: operation for operation in traced.operations for name in operation.inputs}
    live, peak = {traced.input}, 0
    for operation in traced.operations:
        live |= {name for name in operation.outputs if name in traced.shapes}
        peak = max(peak, sum(prod(traced.shapes[name]) for name in live))
        live -= {name for name in operation.inputs if last_readers[name] is operation}
    return peak


def _multiply_adds(conv: Operation, traced: Trace) -> float:
    """For one source pixel, leaving out what is spent on a few pixels of padding."""
    pixels = traced.shapes[conv.outputs[0] if conv.kind == "Conv" else conv.inputs[0]]
    density = prod(pixels[2:]) / prod(traced.shapes[traced.input][-2:])
    whole = round(density**0.5) ** 2 if density > 0.5 else round(density**-0.5) ** -2
    return prod(traced.shapes[conv.inputs[1]]) * pixels[0] * whole


def _halo(traced: Trace) -> float:
    """Follow each tensor's reach, and the size of its pixels, both in source pixels."""
    reaches = {traced.input: (0.0, 1.0)}
    for operation in traced.operations:
        known = [reaches[name] for name in operation.inputs if name in reaches]
        if not known:
            continue
        reach, pixel = max(known)
        own, stride = _own_reach(operation, traced)
        reaches |= dict.fromkeys(operation.outputs, (reach + own * pixel, pixel * stride))
    return reaches.get(traced.output, (inf,))[0]


def _own_reach(operation: Operation, traced: Trace) -> tuple[float, float]:
    """How far one operator looks, and the size of its output's pixels, both in its input's pixels."""
    kind, attributes = operation.kind, operation.attributes
    before, after = traced.shapes[operation.inputs[0]], traced.shapes[operation.outputs[0]]
    if kind in ("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
        sides = attributes.get("kernel_shape") or traced.shapes[operation.inputs[1]][2:]
        span, stride = (max(sides) - 1) * max(attributes.get("dilations", [1])), max(attributes.get("strides", [1]))
        return (ceil((span + 1 - stride) / 2 / stride), 1 / stride) if kind == "ConvTranspose" else (span / 2, stride)
    if kind in ("Resize", "Upsample") and attributes.get("coordinate_transformation_mode") != b"align_corners":
        ratio = before[-1] / after[-1]
        if ratio.is_integer() or (1 / ratio).is_integer():
            return {b"linear": 1, b"cubic": 2}.get(attributes.get("mode", b""), 0), ratio
    if kind in ("Shuffle", "Unshuffle"):
        return 0, before[-1] / after[-1]
    return 0 if kind in PER_PIXEL or (kind in ALONG_AN_AXIS and before[-2:] == after[-2:]) else inf, 1
