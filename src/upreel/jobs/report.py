"""What a job did."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Report:
    input: str
    output: str
    width: int
    height: int
    codec: str
    filters: list[str]  # in the order that they ran
    analysis: dict[str, float] | None  # noise, chroma_noise, blocking, sharpness and outlines, if measured
    denoise: float
    model: str
    passes: int
    engine: str
    precision: str
    devices: list[str]
    decoder: str
    encoder: str
    fidelity_db: float | None  # of a reduced precision against float32, on the worst sampled crop
    frames: int
    frames_repeated: int  # were equal to the one before, and not computed again
    frames_lost: int  # that the source should have, and that could not be read
    damaged_packets: int
    seconds: float
    fps: float  # of the frames that this run made
    workers: int
    tiles: str
    stages: int
    tile_difference_db: float | None  # of blended tiles against a whole run, where a model had to be cut so
    chunks_by_worker: list[int]  # on a cluster
    device_seconds: float  # of GPUs, or without one, of cores
    chunks: int
    chunks_reused: int
    busy: dict[str, float]  # the share of the time that decode, upscale and encode were each at work
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
