"""One job on a real Ray whose two nodes are each pinned to one core of this machine."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import UPREEL, figure, live_action, made, material, pin, report_of, run, scratch
from tests.servers import members, ray_nodes, raylet
from upreel.cluster.connection import planner_for
from upreel.files import sync
from upreel.jobs.destination import Destination
from upreel.jobs.job import run_job
from upreel.jobs.join import join_video
from upreel.jobs.journal import Journal
from upreel.jobs.workers import WorkerPool
from upreel.planning.planner import Planner
from upreel.settings import Settings

COMPACT = "data/models/RealESRGANv2-animevideo-xsx2.onnx"
LAYOUTS = {"one worker": (1, "1x1", 1), "temporal": (2, "1x1", 1), "tiles": (1, "1x2", 1), "stages": (1, "1x1", 2)}
TARGETS = {"temporal": 1.85, "tiles": 1.7, "stages": 1.7}


@contextmanager
def two_nodes() -> Iterator[Any]:
    with ray_nodes(1, 1) as cluster:
        for node, core in zip(cluster.worker_nodes, sorted(os.sched_getaffinity(0))):
            pin(raylet(node).pid, [core])
        yield cluster


def _processor_seconds(cluster: Any) -> list[float]:
    return [sum(each.cpu_times()[:2]) for each in members(*cluster.worker_nodes)]


def _warm(cluster: Any, clip: Path, seconds: float, **options: Any) -> tuple[float, list[float], int]:
    """Run a job on workers that have already started. Returns its seconds, each one's CPU seconds, and bytes sent."""
    settings = Settings(**options, cluster=cluster.address, overwrite=True, scale=2, chunk_seconds=seconds)
    with planner_for(settings) as planner:
        output = Destination(scratch("out.mkv"))
        for source in (live_action(90, 240), clip):
            before, sent = _processor_seconds(cluster), psutil.net_io_counters(True)["lo"].bytes_sent
            report = run_job(str(source), output, planner)
        used = [after - first for after, first in zip(_processor_seconds(cluster), before)]
        return report.seconds, used, psutil.net_io_counters(True)["lo"].bytes_sent - sent


def _against_the_plan(name: str, arguments: list[object]) -> float:
    predicted = report_of([*UPREEL, "plan", *arguments])["predicted"]["seconds"]
    seconds = run([*UPREEL, "upscale", *arguments, "-o", scratch("out.mp4"), "--overwrite"]).seconds
    figure(
        f"  {name}: error ({predicted:g} s predicted, {seconds:.1f} s taken)",
        100 * abs(predicted / seconds - 1),
        "%",
        most=20,
    )
    return seconds


def layouts(_: int) -> None:
    """The speed-up of two one-core Ray workers over one, in each layout."""
    model = material(COMPACT)
    with two_nodes() as cluster:
        for height, frames in {270: 120, 540: 64, 1080: 16}.items():
            seconds = {}
            for name, (workers, tiles, stages) in LAYOUTS.items():
                options = {"model": model, "workers": workers, "tiles": tiles, "stages": stages}
                seconds[name], used, _ = _warm(cluster, live_action(height, frames), frames / 30 / workers, **options)
                figure(f"Compact, {height}p: {name}", frames / seconds[name], "fps")
                if name in TARGETS:
                    figure("  against one worker", seconds["one worker"] / seconds[name], "x", least=TARGETS[name])
            figure("  difference in CPU time between the stages", 100 * (max(used) / min(used) - 1), "%", most=10)
        longer = live_action(540, 600)
        *_, sent = _warm(cluster, longer, 10, workers=2, no_shared_storage=True, crf=10)
        carried = longer.stat().st_size + scratch("out.mkv").stat().st_size
        figure("no shared storage: bytes sent / size of source and output", sent / carried, "x", most=1.2)


def planner(_: int) -> None:
    """The planner's predicted times against measured ones, and its chosen layout against the others."""
    jobs = {"Compact": [live_action(270, 120), "--model", material(COMPACT)], "standard": [live_action(540, 600)]}
    with two_nodes() as cluster:
        for label, job in jobs.items():
            job += ["--scale", 2]
            _against_the_plan(f"{label}, without Ray", job)
            job += ["--cluster", cluster.address]
            tried = [
                _against_the_plan(
                    f"{label}, {name}", [*job, "--workers", each[0], "--tiles", each[1], "--stages", each[2]]
                )
                for name, each in list(LAYOUTS.items())[1:]
            ]
            chosen = _against_the_plan(f"{label}, the planner's choice", job)
            figure(
                f"{label}: the planner's choice, slower than the best by", 100 * (chosen / min(tried) - 1), "%", most=10
            )


def scale(_: int) -> None:
    """The driver's overhead with 10,000 tiny chunks, and the speed of joining 4K ProRes."""
    tiny = made("tiny.mkv", "-f", "lavfi", "-i", "testsrc2=s=32x32:r=25:d=400", "-c:v", "mjpeg")
    with two_nodes() as cluster:
        settings = Settings(
            scale=2, codec="ffv1", chunk_seconds=0.04, workers=2, cluster=cluster.address, overwrite=True
        )
        with planner_for(settings) as planner:
            began = time.process_time()
            report = run_job(str(tiny), Destination(scratch("out.mkv")), planner)
            own = (time.process_time() - began) / report.chunks
    figure(f"the driver's CPU time for each of {report.chunks} chunks", 1000 * own, "ms", most=5)
    figure("  elapsed time per chunk, workers included", 1000 * report.seconds / report.chunks, "ms")
    settings, output = Settings(codec="prores", model="fast", chunk_seconds=1, overwrite=True), scratch("joined.mov")
    clip = made("grain.mp4", "-i", live_action(1080, 150), "-vf", "noise=alls=9:allf=t", "-preset", "ultrafast")
    planner = Planner(settings)
    with planner.open(str(clip)) as source:
        plan = planner.plan(source, Destination(output).kind)
        (folder := scratch("chunks")).mkdir(exist_ok=True)
        (journal := Journal(folder, plan.key)).begin({})
        WorkerPool(plan, source, planner.machines, lambda _: None).run(plan.chunks, journal, planner.constraints)
        join = _seconds(lambda: (join_video(plan, journal, range(len(plan.chunks)), output), sync(output)))
    copy = _seconds(lambda: sync(shutil.copyfile(output, scratch("copy.mov"))))
    size, marks = output.stat().st_size / 1e6, []
    figure(f"joining, checking and syncing {size:.0f} MB", size / join, "MB/s")
    figure("copying and syncing it", size / copy, "MB/s")
    run_job(str(clip), Destination(output), planner, lambda *_: marks.append(time.perf_counter()))
    figure("in a job, from the last frame to the end", size / (time.perf_counter() - marks[-1]), "MB/s")
    shutil.rmtree(folder)
    for path in (output, scratch("copy.mov")):
        path.unlink()


def _seconds(work: Any) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def memory(_: int) -> None:
    """Peak memory for one frame of 4K to 8K on OpenVINO, whole and in tiles."""
    model = material("data/models/2x_AnimeJaNai_HD_V3_SuperUltraCompact.onnx")
    job = [
        *UPREEL,
        "upscale",
        live_action(2160, 2),
        "--to",
        "8k",
        "--engine",
        "openvino",
        "--precision",
        "fp32",
        "-o",
        "-",
    ]
    small = run([*job[:4], live_action(270, 2), "--scale", 2, *job[7:], "--model", model]).megabytes
    whole, tiled = (
        run([*job, "--model", model, "--duration", 0.03, "--tiles", grid]).megabytes for grid in ("1x1", "2x2")
    )
    figure("whole", whole, "MB")
    figure("in 2x2 tiles", tiled, "MB")
    figure("  tiles / whole, after subtracting a tiny job's memory", (tiled - small) / (whole - small), "x", most=0.35)
    figure("with --max-memory 800M", run([*job, "--model", model, "--max-memory", "800M"]).megabytes, "MB", most=800)
