"""What the benchmarks share: their inputs, timing whole processes, and printing figures beside their targets."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from upreel.cache import cache_folder
from upreel.pipeline.prefetch import in_background

UPREEL = [sys.executable, "-m", "upreel"]
Command = Sequence[object]


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident memory


def material(*parts: str) -> Path:
    """A path in the folder of clips, models and ground truth that `UPREEL_SHARED` names."""
    if "UPREEL_SHARED" not in os.environ:
        sys.exit("set UPREEL_SHARED to the folder of benchmark material; docs/figures.md describes it")
    return Path(os.environ["UPREEL_SHARED"], *parts)


def scratch(name: str) -> Path:
    return cache_folder("benchmarks") / name


def made(name: str, *arguments: object) -> Path:
    """Make a clip by running FFmpeg with these arguments, unless it is already in the benchmark folder."""
    path = scratch(name)
    if not path.exists():
        partial = path.with_stem("partial")
        subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments), partial], check=True)
        partial.replace(path)
    return path


def live_action(height: int, frames: int, rate: int = 30) -> Path:
    """Camera footage with no duplicate frames, as H.264."""
    source = material("data/clips/cups_720p.mp4")
    filters = f"scale=-2:{height}:flags=lanczos,setpts=N/{rate}/TB"
    encoding = "-c:v", "libx264", "-preset", "veryfast", "-crf", 20, "-g", 60, "-colorspace", "bt709"
    arguments = "-stream_loop", -1, "-i", source, "-an", "-vf", filters, "-r", rate, "-frames:v", frames, *encoding
    return made(f"live_{height}p_{frames}.mp4", *arguments)


def run(command: Command) -> Run:
    """Run a process, discard its output, and return its time and peak memory."""
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        peak = in_background(_peak_megabytes, process.pid)
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command} failed: {errors.decode()[-500:]}")
    return Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak.result())


def _peak_megabytes(pid: int) -> float:
    """Watches a process until it ends. Its `ru_maxrss` would start from this process's size, which it inherits."""
    peak = 0.0
    with suppress(OSError):
        while found := re.search(r"VmHWM:\s*([0-9]+)", Path(f"/proc/{pid}/status").read_text()):
            peak = int(found[1]) / 1024
            time.sleep(0.05)
    return peak


def report_of(command: Command) -> dict:
    return json.loads(subprocess.check_output([*map(str, command), "--json"], stderr=subprocess.DEVNULL))


def pin(pid: int, cores: list[int]) -> None:
    """Pin a process, and its present and future children, to these cores."""
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.Error, OSError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, cores)


def seconds_to_read(command: Command, count: int) -> float:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if len(process.stdout.read(count)) < count:
            raise RuntimeError(f"{command} wrote too little")
        seconds = time.perf_counter() - started
        process.kill()
    return seconds


def medians(commands: Mapping[str, Command], repeats: int) -> dict[str, Run]:
    """The median run of each command. The commands take turns, so that a slow period affects all of them equally."""
    rounds = [[run(command) for command in commands.values()] for _ in range(repeats)]
    return {name: sorted(own, key=lambda each: each.seconds)[repeats // 2] for name, own in zip(commands, zip(*rounds))}


def peer_python() -> str:
    if "PEER_PYTHON" not in os.environ:
        sys.exit("set PEER_PYTHON to a Python with VapourSynth; docs/figures.md says how to make one")
    return os.environ["PEER_PYTHON"]


def peer(clip: Path, model: Path, planes: str, mode: str) -> Command:
    """The command that runs vs-mlrt on a clip."""
    return [peer_python(), material("tools/peer_vsmlrt.py"), clip, model, planes, mode]


def figure(name: str, value: float, unit: str = "", *, least: float | None = None, most: float | None = None) -> None:
    verdict = ""
    if least is not None or most is not None:
        is_met = value >= least if least is not None else value <= most
        verdict = f"target {'>=' if least is not None else '<='} {least if least is not None else most:g}: "
        verdict += "met" if is_met else "MISSED"
    print(f"{name:<66}{value:>10.4g} {unit:<8}{verdict}".rstrip(), flush=True)
