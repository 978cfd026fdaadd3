"""Direct float convolution, for kernels and channel counts that do not suit Winograd's method."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from upreel.engines.native.emitter import F32, Emitter, Value
from upreel.engines.native.features import finish, formula_constants, padded_channels, read_features, restore_zeros
from upreel.engines.native.isa import Isa
from upreel.engines.native.kernel import Call, Kernel, Step
from upreel.engines.native.products import BATCH, Product
from upreel.models import layers
from upreel.models.formula import Formula


@dataclass(frozen=True)
class DirectConv(Kernel):
    """The inputs of a batch of pixels are staged as floats with no padding between channels, then multiplied."""

    formula: Formula
    channels: tuple[int, ...]  # of each source
    shape: tuple[int, int]
    left: int
    product: Product

    @property
    def staged_row_bytes(self) -> int:
        return 4 * (BATCH + self.shape[1] - 1) * sum(self.channels) + 64  # a whole vector is written at the end

    def emit(self, e: Emitter, call: Call) -> None:
        rows, columns = self.shape
        pixel_bytes, row_bytes = 4 * sum(self.channels), self.staged_row_bytes
        sums, depth = e.at(call.scratch, rows * row_bytes), self.product.outputs
        with e.loop(call.start, call.stop, BATCH) as x:
            with e.loop(0, BATCH + columns - 1) as column:
                position = e.add(x, e.sub(column, x.type(self.left)))
                for row in range(rows):
                    for source, count, first in zip(call.inputs, self.channels, accumulate(self.channels, initial=0)):
                        pixel = source.pixel(row, position)
                        for channel in range(0, count, e.lanes):
                            value = read_features(e, source, pixel, channel * source.storage.item_bytes)
                            e.write(value, call.scratch, (column, pixel_bytes), row * row_bytes + 4 * (first + channel))

            def store(pixel: Value, channel: Value, total: Value) -> None:
                e.write(total, sums, (pixel, 4 * depth), (channel, 4))

            runs = [(row * row_bytes, columns * sum(self.channels)) for row in range(rows)]
            self.product.emit(e, (call.scratch, pixel_bytes), runs, call.constants[1], store)
            with e.loop(0, BATCH) as pixel, e.loop(0, depth, e.lanes) as channel:
                total = e.convert(e.read(e.floats, sums, (pixel, 4 * depth), (channel, 4)), F32)
                finish(e, call, self.formula, (0, e.add(x, pixel), channel), total)
        restore_zeros(e, call)


def direct_step(layer: layers.Conv, isa: Isa, depth: int) -> Step:
    weights = padded_channels(layer.weights.transpose(2, 3, 1, 0), depth).reshape(-1, depth)
    product = Product.fitting(isa, depth, len(weights), in_words=False)
    channels = tuple(source.channels for source in layer.inputs[: layer.sources])
    _, _, rows, columns = layer.weights.shape
    kernel = DirectConv(layer.formula, channels, (rows, columns), layer.pad[1], product)
    constants = [formula_constants(layer, depth), product.packed(weights.astype(np.float32), isa.lanes)]
    return Step(kernel, constants, scratch_bytes=rows * kernel.staged_row_bytes + 4 * BATCH * depth)
