"""Makes test videos with FFmpeg's command line, and reads results back with it or with plain PyAV."""

import json
import shlex
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.networks import decibels

H264 = "-c:v libx264 -preset veryfast -crf 16"
INTERLACED = "-flags +ildct+ilme -c:v mpeg2video -q:v 2"


def ffmpeg(arguments, name=None, data=None):
    """Returns the file that it wrote, or with no name, its standard output."""
    command = ["ffmpeg", "-v", "error", "-y", *shlex.split(arguments), f"file:{name}" if name else "-"]
    done = subprocess.run(command, input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-600:]
    return Path(name) if name else done.stdout


def pattern(seconds=1, rate=24, size="96x64"):
    return f"-f lavfi -i testsrc2=s={size}:r={rate}:d={seconds}"


def tone(seconds=1, pitch=440):
    return f"-f lavfi -i sine={pitch}:d={seconds}:r=48000"


def simple(name="in.mp4", seconds=1, extra="", size="96x64"):
    return ffmpeg(f"{pattern(seconds, size=size)} {tone(seconds)} {H264} -c:a aac {extra}", name)


def from_lumas(lumas, name, rate, arguments):
    height, width = lumas[0].shape
    source = f"-f rawvideo -pix_fmt gray -color_range tv -s {width}x{height} -r {rate} -i -"
    return ffmpeg(f"{source} -pix_fmt yuv420p {arguments}", name, np.stack(lumas).tobytes())


def probe(path, *options):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_format", "-show_chapters", *options]
    return json.loads(
        subprocess.run([*command, f"file:{path}"], capture_output=True, check=True).stdout.decode(errors="replace")
    )


def streams(path, kind):
    return [stream for stream in probe(path)["streams"] if stream["codec_type"] == kind]


def video(path):
    return next(stream for stream in streams(path, "video") if not stream["disposition"]["attached_pic"])


def times(path, stream="V:0"):
    frames = probe(path, "-select_streams", stream, "-show_frames")["frames"]
    return np.array([float(frame.get("best_effort_timestamp_time", "nan")) for frame in frames])


def frames(path):
    """Each frame's time and samples."""
    with av.open(f"file:{path}") as container:
        return [
            (Fraction(frame.pts) * frame.time_base, frame.to_ndarray().tobytes()) for frame in container.decode(video=0)
        ]


def lumas(path):
    with av.open(f"file:{path}") as container:
        return [frame.reformat(format="yuv420p").to_ndarray()[: frame.height] for frame in container.decode(video=0)]


def shown(path, matrix="auto"):
    """Small RGB pictures, as a player would show them."""
    filters = f"scale=24:16:in_color_matrix={matrix}:flags=area+accurate_rnd+full_chroma_int,format=gbrp,setpts=N/TB"
    data = ffmpeg(f"-i {shlex.quote(f'file:{path}')} -map 0:V:0 -vsync passthrough -vf {filters} -f rawvideo")
    return np.frombuffer(data, np.uint8).reshape(-1, 3, 16, 24)


def assert_same_pictures(source, output, least=31):
    before, after = shown(source), shown(output)
    assert len(after) == len(before)
    assert min(decibels(*pair, 255) for pair in zip(after, before)) > least


def samples(path, track=0):
    return ffmpeg(f"-i file:{path} -map 0:a:{track} -f s32le")


def command(*arguments):
    return [sys.executable, "-m", "upreel", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, **options)


def listing():
    return sorted(str(path) for path in Path().rglob("*"))
