"""The cleaner beside what restorers run by hand: QTGMC and MDegrain, in VapourSynth."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import UPREEL, figure, made, material, medians, peer_python

LEAD = 0.5  # dB of luma over the chain by hand, on the kinds that it improves
DAMAGED = ("grain", "interlaced", "tape")
TAPE_FIELDS = 120


def damaged(_: int) -> None:
    """Default options at x2 on five kinds of source, beside bwdif with Lanczos and beside the chain by hand."""
    clips = sorted(material("data/truth").glob("vid4_*.mkv"))
    command = [peer_python(), material("tools/score_picture.py"), Path(sys.executable).with_name("upreel"), *clips]
    scores = {}
    for kind, method, *words in map(str.split, subprocess.check_output(command, text=True).splitlines()):
        scores[kind, method] = luma, chroma, flicker = tuple(map(float, words[1::2]))
        print(f"{kind}, {method}: luma {luma} dB, chroma {chroma} dB, flicker {flicker}")
    for kind in DAMAGED:
        luma, chroma, flicker = (ours - theirs for ours, theirs in zip(scores[kind, "upreel"], scores[kind, "by-hand"]))
        figure(f"{kind}: luma over the chain by hand", luma, "dB", least=LEAD)
        figure("  chroma", chroma, "dB", least=0)
        figure("  flicker", flicker, "levels", most=0)


def tape(repeats: int) -> None:
    """A noisy 480i tape, cleaned and doubled to Y4M, beside QTGMC and MDegrain, which only clean it."""
    wear = "scale=720:480,setsar=1,gblur=1.2:sigmaV=0.01,noise=alls=12:allf=t"
    source = "-stream_loop", -1, "-i", material("data/clips/marathon_540p.mkv"), "-an"
    fields = "-vf", f"{wear},settb=1001/60000,setpts=N,fps=60000/1001,interlace=lowpass=0"
    encoding = "-frames:v", TAPE_FIELDS // 2, "-flags", "+ildct+ilme", "-c:v", "mpeg2video", "-q:v", 2
    clip = made("tape_480i.mkv", *source, *fields, *encoding)
    job = [*UPREEL, "upscale", clip, "--scale", 2, "-o", "-"]
    commands = {
        "by hand": [peer_python(), material("tools/peer_restore.py"), clip, "exact", 1600],
        "default options": job,
        "--model temporal --denoise 1": [*job, "--model", "temporal", "--denoise", 1],
        "--deinterlacer bwdif --denoise off": [*job, "--deinterlacer", "bwdif", "--denoise", "off"],
    }
    runs = medians(commands, repeats)
    for name, run in runs.items():
        is_default = name == "default options"
        figure(name, TAPE_FIELDS / run.seconds, "fps")
        figure(
            "  against the chain by hand", runs["by hand"].seconds / run.seconds, "x", least=5 if is_default else None
        )
        figure("  memory", run.megabytes, "MB", most=600 if is_default else None)
