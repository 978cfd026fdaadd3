"""Whole jobs on inputs that nothing was tuned to, each compared with a lower bound on its time (its floor).

The floor is the CPU time of decoding alone, encoding alone, and the network's multiply-adds at the instruction peak,
divided among the cores, plus the time to start Python and import PyAV and NumPy.
"""

import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av

import upreel
from benchmarks.harness import UPREEL, figure, made, material, medians, run, scratch
from benchmarks.speed import instruction_peak
from tests.services import Service
from upreel.engines.devices import usable_cores
from upreel.media.read.inputs import open_source
from upreel.media.read.location import locate
from upreel.media.write.encoding import Encoder
from upreel.planning.planner import Planner
from upreel.settings import Settings

ENCODED_FRAMES = 48
H264 = "-c:v", "libx264", "-preset", "veryfast"


def _clip(name: str, source: str, seconds: float, filters: str, *encoding: object) -> Path:
    arguments = "-stream_loop", -1, "-i", material("data/clips", source), "-an", "-t", seconds, "-vf", filters
    return made(name, *arguments, *(encoding or H264))


def _cases() -> dict[str, tuple[Path, dict[str, object]]]:
    fields = "-c:v", "mpeg2video", "-q:v", 4, "-flags", "+ildct+ilme"
    brief = _clip("brief_180p.mp4", "flower_540p.mp4", 20, "scale=320:180,fps=24")
    (stills := scratch("stills")).mkdir(exist_ok=True)
    made(
        "stills/done.png",
        "-i",
        material("data/clips/man_dog_720p.mp4"),
        "-frames:v",
        24,
        stills / "%03d.png",
        "-frames:v",
        1,
    )
    return {
        "one second of 720p": (_clip("second.mp4", "man_dog_720p.mp4", 1, "null"), {}),
        "ten minutes of 180p, x2": (made("long.mp4", "-stream_loop", 29, "-i", brief, "-c", "copy"), {"scale": 2}),
        "480i": (_clip("480i.mpg", "graffiti_1080p60.mp4", 3, "scale=720:480,fps=60000/1001,interlace", *fields), {}),
        "4K to 8K": (_clip("4k.mp4", "graffiti_1080p60.mp4", 0.4, "scale=3840:2160"), {"to": "8k"}),
        "10-bit 1080p": (_clip("deep.mp4", "graffiti_1080p60.mp4", 1.5, "format=yuv420p10le"), {}),
        "853x479": (
            _clip("odd.webm", "flower_540p.mp4", 4, "scale=853:479", "-deadline", "realtime", "-b:v", "2M"),
            {},
        ),
        "portrait 720p": (_clip("portrait.mp4", "man_dog_720p.mp4", 6, "transpose"), {}),
        "24 PNG stills of 720p": (stills / "%03d.png", {}),
    }


def _work(source: Path, output: Path, options: dict[str, object], peak: float) -> float:
    """The floor in seconds, without Python's start-up."""
    settings, began = Settings.of(options), time.process_time()
    with locate(str(source), settings.sequence_rate).open() as container:
        sum(1 for _ in container.decode(video=0))
    decode = time.process_time() - began
    with open_source(str(source), settings.sequence_rate) as video:
        plan = Planner(settings).plan(video)
    with av.open(str(output)) as container:
        frames = list(islice(container.decode(video=0), ENCODED_FRAMES))
    began, encoder = time.process_time(), Encoder(plan.delivery.encoding)
    sum(1 for frame in [*frames, None] for _ in encoder.encode(frame))
    encode = (time.process_time() - began) * plan.frames / len(frames)
    return (decode + encode + plan.arithmetic[1] / peak / 1e9) / usable_cores()


def sweep(repeats: int) -> None:
    """Each input to 4K with default options, by the command, by Python and by HTTP."""
    peak, output = instruction_peak(), scratch("out.mp4")
    start = medians({"start": [sys.executable, "-c", "import av, numpy"]}, 5)["start"].seconds
    with tempfile.TemporaryDirectory() as folder, Service(folder, "--root", scratch("")) as service:
        for name, (source, options) in (cases := _cases()).items():
            flags = [part for option, value in options.items() for part in (f"--{option}", value)]
            command = [*UPREEL, "upscale", source, "-o", output, "--overwrite", *flags]
            seconds, work = medians({name: command}, repeats)[name].seconds, _work(source, output, options, peak)
            figure(
                f"{name}: {seconds:.1f} s by the command, against its floor", seconds / (start + work), "x", most=1.5
            )
            if seconds < 10:
                figure(
                    "  by Python",
                    upreel.upscale(source, output, overwrite=True, **options).seconds / work,
                    "x",
                    most=1.5,
                )
                began = time.perf_counter()
                service.done(service.submit(source, output.name, overwrite=True, **options))
                figure("  by HTTP", (time.perf_counter() - began) / work, "x", most=1.5)
        clip = _clip("clip_180p.mp4", "flower_540p.mp4", 1, "scale=320:180")
        (many := Path(folder, "many")).mkdir()
        for number in range(200):
            shutil.copy(clip, many / f"{number}.mp4")
        seconds = run([*UPREEL, "upscale", many, "--scale", 2]).seconds
        floor = start + 200 * _work(clip, many / "0_x2.mp4", {"scale": 2}, peak)
        figure(f"a folder of 200 clips of a second of 180p, x2: {seconds:.1f} s", seconds / floor, "x", most=1.5)
    source = cases["portrait 720p"][0]
    figure(
        "preview of 720p", run([*UPREEL, "preview", source, "-o", scratch("preview.png"), "--overwrite"]).seconds, "s"
    )
    seconds = run([*UPREEL, "compare", source, source]).seconds
    figure("compare, of six seconds of 720p", seconds, "s")
