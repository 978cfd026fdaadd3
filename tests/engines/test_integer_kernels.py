"""Every instruction set gives the reference's bytes."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.networks import integer_net
from upreel.engines.backend import Backend
from upreel.engines.combined import Staged
from upreel.engines.native import machine_code
from upreel.engines.native.engine import NativeEngine
from upreel.engines.native.isa import ISAS, host_isa, supported
from upreel.engines.native.kernel import runner_module
from upreel.engines.reference import ReferenceEngine
from upreel.models import layers
from upreel.models.loading import load_model
from upreel.models.lowering import lower_integer
from upreel.models.program import Program, grid
from upreel.models.resampling import LANCZOS, TRIANGLE, Grid, resampled

WIDE = ISAS["avx512-vnni"]
TESTED = [*supported(), *([] if WIDE in supported() else [WIDE.emulated(host_isa())])]
each_isa = pytest.mark.parametrize("isa", TESTED, ids=lambda isa: isa.name)
sides = st.integers(1, 70)


def program_of(size, depth, middle):
    source = layers.Source((), size, layers.stored_dtype(depth))
    result = middle(layers.Unpack((source,), size, depth))
    return Program.between(
        [source], [layers.Pack((result,), result.size, 16), layers.Pack((result,), result.size, depth)]
    )


def harsh(size, depth, seed):
    """Noise with patches of black and white, which drive sums to their limits."""
    rng, top = np.random.default_rng(seed), (1 << depth) - 1
    samples = np.where(rng.random(size) < 0.5, rng.choice([0, top], size), rng.integers(0, top + 1, size))
    return samples.astype(layers.stored_dtype(depth))


def assert_same(program, engine, plane, tiles=None):
    outputs = [np.zeros_like(engine.new_tensor(layer)) for layer in program.outputs]
    for tile in tiles or grid(1, 1):
        engine.run([plane], outputs, tile)
    for output, expected in zip(outputs, ReferenceEngine(program)(plane), strict=True):
        np.testing.assert_array_equal(output, expected)


@each_isa
@settings(max_examples=12)
@given(size=st.tuples(sides, sides), depth=st.sampled_from([8, 10, 16]), seed=st.integers(0, 99), extreme=st.booleans())
def test_a_network_matches_the_reference(isa, size, depth, seed, extreme):
    convs = integer_net(np.random.default_rng(seed), extreme=extreme)
    program = program_of(size, depth, lambda luma: lower_integer(convs, [luma])[0])
    assert_same(program, NativeEngine(program, isa=isa), harsh(size, depth, seed))


@pytest.mark.parametrize("isa", supported(), ids=lambda isa: isa.name)
@pytest.mark.parametrize(("scale", "width"), [(3, 12), (4, 32)])
def test_other_shapes_match_the_reference(isa, scale, width):
    convs = integer_net(np.random.default_rng(1), scale, width)
    program = program_of((19, 45), 8, lambda luma: lower_integer(convs, [luma])[0])
    assert_same(program, NativeEngine(program, isa=isa), harsh((19, 45), 8, 2))


@each_isa
@settings(max_examples=25)
@given(
    size=st.tuples(sides, sides),
    target=st.tuples(sides, st.integers(1, 200)),
    kernel=st.sampled_from([LANCZOS, TRIANGLE]),
)
def test_resampling_and_mixing_match_the_reference(isa, size, target, kernel):
    def middle(plane):
        for axis in (0, 1):
            plane = resampled(plane, axis, Grid.filling(size[axis]), Grid.filling(target[axis]), kernel)
        return layers.Mix((plane,) * 3, target, (9000, -7000, 8000), -123456)

    program = program_of(size, 10, middle)
    assert_same(program, NativeEngine(program, isa=isa), harsh(size, 10, 0))


def whole_picture(size):
    def middle(luma):
        (plane,) = load_model("standard").apply([luma], fused=True)
        for axis, side in enumerate(plane.size):
            plane = resampled(plane, axis, Grid.filling(side), Grid.filling(side * 3 // 2 + 1), LANCZOS)
        return plane

    return program_of(size, 8, middle)


@settings(max_examples=20)
@given(size=st.tuples(sides, sides), rows=st.integers(1, 5), columns=st.integers(1, 5))
def test_tiles_give_the_bytes_of_the_whole(size, rows, columns):
    program = whole_picture(size)
    assert_same(program, NativeEngine(program), harsh(size, 8, 0), grid(rows, columns))


@pytest.mark.parametrize("cut", range(1, 13, 2))
def test_stages_give_the_bytes_of_the_whole(cut):
    program = whole_picture((21, 37))
    stages = [NativeEngine(program.stage(*span)) for span in ((0, cut), (cut, len(program.layers)))]
    assert_same(
        program,
        Staged(program, stages, Backend("native", "int8").block_of, keeps_links=True),
        harsh((21, 37), 8, 0),
        grid(2, 3),
    )


def test_nothing_outside_the_output_is_written():
    program = whole_picture((9, 13))
    engine = NativeEngine(program)
    framed = [np.full((layer.size[0] + 2, layer.size[1] + 300), 77, layer.dtype) for layer in program.outputs]
    engine.run([harsh((9, 13), 8, 0)], [frame[1:-1, 150:-150] for frame in framed])
    for frame in framed:
        frame[1:-1, 150:-150] = 77
        assert (frame == 77).all()


def test_an_array_of_the_wrong_size_never_reaches_machine_code():
    with pytest.raises(ValueError, match="expected"):
        NativeEngine(whole_picture((9, 13)))(np.zeros((9, 12), np.uint8))


def test_saved_machine_code_is_used_unless_it_is_torn(monkeypatch, tmp_path):
    def in_a_new_process(module):
        monkeypatch.setattr(machine_code, "_KEPT", {})
        return machine_code.cached_code("runner", host_isa(), module)

    make = partial(runner_module, host_isa())
    monkeypatch.setenv("UPREEL_CACHE", str(tmp_path))
    code = in_a_new_process(make).code
    assert in_a_new_process(lambda: 1 / 0).address
    (saved,) = Path("kernels").iterdir()
    saved.write_bytes(saved.read_bytes()[:-9])
    assert in_a_new_process(make).code == code
    monkeypatch.setenv("UPREEL_CACHE", str(saved.absolute()))  # where no folder can be made
    assert in_a_new_process(make).code == code


def test_the_buffers_of_a_whole_frame_fit_in_a_cache():
    assert NativeEngine(whole_picture((1080, 1920))).schedule(grid(1, 1)[0]).size < 2 << 20
