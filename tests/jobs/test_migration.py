"""The chunks that release 0.2.0 saved are still used."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import upreel
from tests import clips
from upreel.jobs import job
from upreel.jobs.journal import Journal
from upreel.models.loading import load_model

OPTIONS = {"scale": 2, "chunk_seconds": 0.5}
OLD_KEY = "f56239d16cae6fd9ccc96c68e5445c7081452e46a8d3aa03b2efd94ea63ac9c9"
# As 0.2.0 wrote it for this job, apart from the two checksums that depend on FFmpeg and on the model's weights.
OLD_PLAN = {
    "version": 1,
    "key": OLD_KEY,
    "run": "606a1ca1583926cc",
    "versions": {"upreel": "0.2.0", "av": "18.1.1", "ffmpeg": "8.1.3"},
    "source": "SOURCE PictureFormat(width=96, height=64, family='yuv', depth=8, colour=Colour(matrix=6,"
    " is_full_range=False, primaries=2, transfer=2), subsampling=(2, 2), siting=(Fraction(1, 2), Fraction(1, 2)),"
    " has_alpha=False) 1 Traits(chroma_location='center', orientation=Orientation(is_transposed=False,"
    " flips=(False, False)), pixel_aspect=None, is_top_field_first=True) 10080 24",
    "fields": "Fields(usual='progressive', allowed=(), is_top_first=True, frame_rate=Fraction(24, 1),"
    " trusts_flags=False)",
    "treatment": "[None, 'MODEL'] Treatment(model=None, cleaner=None, passes=1, strength=1.0, locks_colour=True,"
    " at_most=None, primaries=None, legalizes=False)",
    "backend": "Backend(engine='native', precision='int8', devices=(), tuning=0, steps={})",
    "framing": "Framing(width=192, height=128, multiple=(2, 2), drops_alpha=False, viewing=Viewing(fit='inside',"
    " margins=(0, 0, 0, 0), size=(64, 96), aspect=None))",
    "encoding": "Encoding(codec='h264', encoder='libx264', pixel_format='yuv420p', format=PictureFormat(width=192,"
    " height=128, family='yuv', depth=8, colour=Colour(matrix=6, is_full_range=False, primaries=1, transfer=1),"
    " subsampling=(2, 2), siting=(Fraction(1, 2), Fraction(0, 1)), has_alpha=False), rate=Fraction(24, 1),"
    " options={'preset': 'ultrafast', 'crf': '23', 'chroma_sample_location': 'left', 'field_order': 'progressive',"
    " 'x264-params': 'stitchable=1:cabac=1:deblock=0,0:8x8dct=1:bframes=3'}, has_global_header=True, icc_profile=b'')",
    "chunks": ["-inf", "5040", "10080", "15120", "inf"],
}


def stop_before_the_join(**options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(job, "join_video", lambda _, __, arrivals, ___: len(list(arrivals)) / 0)
        upreel.upscale("in.mp4", "out.mp4", **OPTIONS, **options)


def save_as_0_2_0(**changes):
    """Chunk files have kept their format, so only their key and their plan differ from today's."""
    clips.ffmpeg(f"{clips.pattern(2)} {clips.tone(2)} -g 12", "in.mp4")
    stop_before_the_join(preset="ultrafast")
    (path,) = Path().rglob("plan.json")
    plan = json.loads(path.read_text())
    new, old = Journal(path.parents[1], plan["key"]), Journal(path.parents[1], OLD_KEY)
    old.begin({})
    for record in map(new.record, range(4)):
        with old.writing(record.number) as writer:
            writer.record = replace(record, key=OLD_KEY, sizes=[], frames=[], keyframes=[], **changes)
            for packet in new.packets(record):
                writer.add(packet)
        new.path(record.number).unlink()
    path.unlink()
    text = json.dumps(OLD_PLAN).replace("SOURCE", plan["source"].split()[0])
    old.plan_path.write_text(text.replace("MODEL", load_model("standard").digest))


@pytest.mark.parametrize("stops_again", [False, True])
def test_its_chunks_give_the_same_output(stops_again):
    save_as_0_2_0()
    if stops_again:
        stop_before_the_join()
    assert upreel.upscale("in.mp4", "out.mp4", **OPTIONS).chunks_reused == 4
    upreel.upscale("in.mp4", "fresh.mp4", preset="ultrafast", **OPTIONS)
    assert clips.frames("out.mp4") == clips.frames("fresh.mp4")
    assert not list(Path().rglob(".*"))


def test_but_not_under_other_options():
    save_as_0_2_0()
    assert upreel.upscale("in.mp4", "out.mp4", strength=0.5, **OPTIONS).chunks_reused == 0


def test_nor_if_an_older_encoder_made_them_differently():
    save_as_0_2_0(parameter_sets="00")
    report = upreel.upscale("in.mp4", "out.mp4", **OPTIONS)
    assert (report.chunks_reused, report.frames) == (0, 48)
    assert any("an older encoder" in note for note in report.notes)
