"""What chunks cost, and how time and memory grow with length and size."""

import resource
import subprocess
import time

from benchmarks.harness import UPREEL, figure, live_action, medians, scratch


def _job(clip: object, *options: object) -> list[object]:
    return [*UPREEL, "upscale", clip, "-o", scratch("out.mp4"), "--overwrite", *options]


def chunks(repeats: int) -> None:
    """A 40 s clip in the default chunks and in one, and a clip a tenth as long."""
    short, long = live_action(360, 120), live_action(360, 1200)
    size = "--to", "1080p"
    commands = {
        "chunks": _job(long, *size),
        "whole": _job(long, *size, "--chunk-seconds", 1000),
        "short": _job(short, *size),
    }
    chunked, whole, brief = medians(commands, repeats).values()
    figure("the cost of chunking", 100 * (chunked.seconds / whole.seconds - 1), "%", most=3)
    figure("ten times the length, time", chunked.seconds / brief.seconds, "x", most=10.5)
    figure("ten times the length, memory", chunked.megabytes / brief.megabytes, "x", most=1.1)


def limits(repeats: int) -> None:
    """4K to 8K, and the time to refuse an oversized picture with memory capped."""
    frames = 12
    job = medians({"job": [*UPREEL, "upscale", live_action(2160, frames), "--to", "8k", "-o", "-"]}, repeats)["job"]
    figure("4K to 8K before encoding", frames / job.seconds, "fps")
    figure("  memory", job.megabytes, "MB", most=1500)
    huge = scratch("huge.png")
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", "-f", "lavfi", "-i", "color=s=12000x12000", "-frames:v", "1", huge], check=True
    )
    started = time.perf_counter()
    cap = (500 << 20,) * 2
    done = subprocess.run(
        list(map(str, _job(huge))),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, cap),
    )
    if done.returncode != 2 or b"limit" not in done.stderr:
        raise RuntimeError(f"not refused: {done.stderr.decode()}")
    figure("refusing 12000x12000 within 500 MB", time.perf_counter() - started, "s", most=1)
