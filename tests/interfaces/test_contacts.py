"""No command contacts anything that the user did not name."""

import sys

import pytest

from tests import clips
from tests.networks import compact, saved
from tests.servers import addresses_used


def test_the_trace_sees_a_contact():
    code = "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"
    assert addresses_used([sys.executable, "-c", code]) == {"127.0.0.1"}


@pytest.mark.parametrize(
    "arguments",
    [
        "upscale in.mp4 --scale 2 --record",
        "upscale in.mp4 --scale 2 --model net.onnx --engine openvino",
        "upscale in.mp4 --scale 2 --model net.onnx --engine onnxruntime",
        "preview in.mp4 --scale 2",
        "inspect net.onnx",
        "compare in.mp4 in.mp4",
        "plan in.mp4 --scale 2 --nodes 2",
        "live in.mp4 -o out.m3u8 --scale 2",
        "models export fast -o fast.onnx",
        "search in.mp4 in.mp4 --fps 1 --size 64x64 --trials 1 --trial-steps 4 --steps 4 --pairs 2",
    ],
)
def test_a_command_on_local_files_opens_no_address(arguments):
    clips.simple(size="320x320" if arguments.startswith("search") else "96x64", seconds=0.5)
    saved(compact(), "net.onnx")
    assert addresses_used(clips.command(*arguments.split())) == set()
