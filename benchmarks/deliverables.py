"""The time that each delivery option adds to a job with the same encoder."""

from benchmarks.harness import UPREEL, figure, live_action, made, medians, scratch


def deliverables(repeats: int) -> None:
    """The time that each delivery option adds to five seconds of 1440x1080 to 4K."""
    sound = "-f", "lavfi", "-i", "sine=d=5:r=48000", "-c:a", "pcm_s24le"
    clip = made("narrow.mov", "-i", live_action(1080, 150), *sound, "-vf", "crop=1440:1080", "-preset", "veryfast")
    wide = made("wide.mov", "-i", clip, "-vf", "pad=1920:1080:240:0", "-preset", "veryfast", "-c:a", "copy")
    job, deep = (
        [*UPREEL, "upscale", "-o", scratch("out.mov"), "--overwrite"],
        ["--codec", "h264", "--pix-fmt", "yuv420p10le"],
    )
    cases = {  # a job with the option, and a baseline with the same output format
        "--fit pad": ([clip, "--fit", "pad"], [wide]),
        "--fit crop": ([wide, "--fit", "crop", "--to", "2880x2160"], [clip]),
        "--crop auto": ([wide, "--crop", "auto"], [clip]),
        "--aspect": ([clip, "--aspect", "16:9"], [wide]),
        "--legalize": ([clip, "--legalize"], [clip]),
        "--colorspace bt2020": ([clip, "--colorspace", "bt2020", *deep], [clip, *deep]),
        "--audio-from": ([clip, "--audio-from", wide], [clip]),
        "--record": ([clip, "--record"], [clip]),
    }
    runs = medians({str(each): [*job, *each] for pair in cases.values() for each in pair}, repeats)
    for name, (own, plain) in cases.items():
        figure(f"{name} adds", 100 * (runs[str(own)].seconds / runs[str(plain)].seconds - 1), "%", most=10)
