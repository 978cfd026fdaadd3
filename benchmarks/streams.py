"""Live streams through MediaMTX, with FFmpeg as the publisher and the player."""

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil

from benchmarks.cluster import COMPACT, two_nodes
from benchmarks.harness import UPREEL, figure, live_action, made, material, pin, scratch
from tests.servers import eventually, media_server, running
from upreel.media.frames import planes_of

PERIOD = 10  # seconds between the flashes, each of which has a beep


def _programme(height: int, seconds: int) -> Path:
    """Camera footage, with noise in its audio so that a checksum identifies each audio packet."""
    flash = "drawbox=c=white:t=fill:enable='eq(n,150)'"
    loop = made(
        f"loop_{height}.mp4",
        "-i",
        live_action(height, 30 * PERIOD),
        "-vf",
        flash,
        "-preset",
        "veryfast",
        "-tune",
        "zerolatency",
        "-g",
        60,
    )
    sound = f"aevalsrc='0.01*random(0)+0.8*sin(6283*t)*between(mod(t,{PERIOD}),5,5.1)':s=48000"
    arguments = "-stream_loop", -1, "-i", loop, "-f", "lavfi", "-i", sound, "-t", seconds + 30, "-c:v", "copy"
    return made(f"programme_{height}_{seconds}.flv", *arguments, "-c:a", "aac")


class _Listener:
    """Records when each packet of a stream arrives."""

    def __init__(self, url: str) -> None:
        self.pictures: dict[int, float] = {}  # arrival time, by timestamp in milliseconds
        self.sounds: dict[int, int] = {}  # timestamp in milliseconds, by checksum
        container = eventually(lambda: self._open(url))
        threading.Thread(target=self._listen, args=(container,), daemon=True).start()

    def _open(self, url: str) -> av.container.InputContainer | None:
        with suppress(av.FFmpegError):
            return av.open(url, timeout=10)

    def _listen(self, container: av.container.InputContainer) -> None:
        with container, suppress(av.FFmpegError):
            for packet in (each for each in container.demux() if each.size):
                if packet.stream.type == "video":
                    self.pictures[packet.pts] = time.monotonic()
                else:
                    self.sounds[zlib.crc32(packet)] = packet.pts


def _sound_lead(path: Path, start: float) -> float:
    """Seconds by which the beep comes before the flash, in a stretch of a recording."""
    lights, beeps = [], []
    with av.open(str(path)) as container:
        container.seek(int(start * 1e6) + container.start_time)
        for frame in container.decode(*container.streams.video, *container.streams.audio):
            if isinstance(frame, av.VideoFrame):
                lights.append((planes_of(frame)[0][::16, ::16].mean(), frame.time))
            elif len(loud := np.flatnonzero(abs(frame.to_ndarray()[0]) > 0.3)):
                beeps.append(frame.time + loud[0] / frame.rate)
            if len(lights) > 30 * (PERIOD + 2):
                break
    flash = max(lights[15:-15])[1]
    return flash - min(each for each in beeps if abs(each - flash) < 1)


def _stream(height: int, seconds: int, *options: object, takes_a_core: bool = False) -> dict:
    source, played, cores = _programme(height, seconds), scratch("played.flv"), sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, media_server(folder, remuxes=False) as ports:
        inward, outward = (f"rtmp://127.0.0.1:{ports['rtmp']}/{name}" for name in ("in", "out"))
        command = [*UPREEL, "live", inward, "-o", outward, "--scale", 2, "--json", *options]
        with (
            running(["ffmpeg", "-nostdin", "-re", "-i", source, "-c", "copy", "-f", "flv", inward]),
            running(command, stdout=subprocess.PIPE) as upscaler,
        ):
            before, after, sizes = _Listener(inward), _Listener(outward), []
            with running(["ffmpeg", "-nostdin", "-y", "-i", outward, "-c", "copy", played]) as player:
                for second in range(seconds):
                    time.sleep(1)
                    sizes.append(psutil.Process(upscaler.pid).memory_info().rss / 1e6)
                    if takes_a_core and second == seconds // 2:
                        pin(os.getpid(), cores[:1])
                upscaler.send_signal(signal.SIGINT)
                report = json.loads(upscaler.communicate()[0])
                player.terminate()
                player.wait()
    if takes_a_core:
        pin(os.getpid(), cores)
    shift = np.median([time - before.sounds[key] for key, time in after.sounds.items() if key in before.sounds])
    times = np.array(list(after.pictures))
    delays = [
        1000 * (arrival - before.pictures[near])
        for time, arrival in after.pictures.items()
        for near in (round(time - shift) + step for step in (-1, 0, 1))
        if near in before.pictures
    ]
    missing = round(np.ptp(times) * 30 / 1000) + 1 - len(times)
    figure(f"  frames missing or out of order, of {len(times)}", missing + (np.diff(times) <= 0).sum(), most=0)
    figure("  frames dropped or unsent, as reported", report["frames_dropped"] + report["frames_unsent"], most=0)
    figure("  delay at the 99th percentile, as reported", report["delay_ms"]["p99"], "ms", most=250)
    figure("  the same between players of the server's input and output", np.quantile(delays, 0.99), "ms")
    figure("  the median of that", np.median(delays), "ms")
    figure(
        "  audio-video offset, the larger of start and end",
        1000 * max(abs(_sound_lead(played, each)) for each in (0, seconds - 2 * PERIOD)),
        "ms",
        most=40,
    )
    figure(
        f"  memory growth from {sizes[seconds // 5]:.0f} MB, a fifth of the way in",
        sizes[-1] - sizes[seconds // 5],
        "MB",
        most=10,
    )
    print(f"  frames by model: {report['frames_by_model']}; steps down: {report['steps_down']}")
    return report


def _share(report: dict) -> float:
    return 100 * report["frames_by_model"].get(report["model"], 0) / report["frames"]


def live(_: int) -> None:
    """540p30 to 1080p for ten minutes, and again with everything moved to one core half-way."""
    print("on two cores")
    figure("  frames by the chosen model", _share(_stream(540, 600)), "%", least=99)
    print("with a core taken away")
    figure("  frames by the chosen model", _share(_stream(540, 600, takes_a_core=True)), "%")


def dealt(_: int) -> None:
    """A live 128p30 stream with Compact, on two one-core Ray workers and on one, which is too slow for it."""
    for workers in (2, 1):
        with two_nodes() as cluster:
            print(f"on {workers} workers")
            report = _stream(
                128, 30 * workers, "--model", material(COMPACT), "--cluster", cluster.address, "--workers", workers
            )
            figure("  frames by the chosen model, worker start-up included", _share(report), "%")
            held = report["frames_in_a_row"] / 30 * (report["model_now"] == report["model"])
            figure("  time on that model without a break, up to the end", held, "s", least=45 if workers == 2 else None)
