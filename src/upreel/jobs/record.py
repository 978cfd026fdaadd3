"""The JSON record that can be kept beside an output: what it was made from, and how."""

import json
import os
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from upreel.errors import Refused, without_secrets
from upreel.files import atomic_write, checksum, exists
from upreel.media.read.source import FileSource, Source
from upreel.pipeline.filters.motion_cleaner import MotionCleaner
from upreel.pipeline.filters.network import Cleaner
from upreel.planning.plan import Plan
from upreel.settings import Settings
from upreel.version import __version__

KIND, FORMAT_VERSION = "upreel record", 1


def record_path(output: Path, *, overwrite: bool) -> Path:
    """An earlier record belongs to the output that is being replaced or resumed. Any other file is the user's."""
    path = output.with_name(f"{output.name}.json")
    if exists(path) and not overwrite and KIND.encode() not in path.read_bytes()[:64]:
        raise Refused(f"{path} exists: move it, or replace it with --overwrite")
    return path


def checksums(files: list[tuple[str, Path]]) -> list[dict[str, Any]]:
    return [{"name": name, "bytes": path.stat().st_size, "sha256": checksum(path)} for name, path in files]


def source_files(source: Source) -> list[tuple[str, Path]]:
    """A pipe and an HTTP address have none."""
    return [(path.name, path) for path in source.location.files()] if isinstance(source, FileSource) else []


def write_record(
    path: Path, plan: Plan, settings: Settings, files: dict[str, Any], frames: int, notes: list[str]
) -> None:
    first, framing, encoding = plan.source.first, plan.delivery.framing, plan.delivery.encoding
    models = {"model": plan.chain.network.model, "clean": (cleaner := plan.chain.find(Cleaner)) and cleaner.model}
    models["motion_cleaner"] = (motion := plan.chain.find(MotionCleaner)) and motion.model
    record = {
        "kind": KIND,
        "format": FORMAT_VERSION,
        "upreel": __version__,
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "source": {
            "name": plan.source.name,
            "codec": plan.source.codec,
            "rate": str(plan.source.rate),
            "files": files["source"],
        },
        "output": {
            "codec": encoding.codec,
            "width": framing.width,
            "height": framing.height,
            "pixel_format": encoding.pixel_format,
            "colour": asdict(encoding.format.colour),
            "rate": str(encoding.rate),
            "frames": frames,
            "timecode": plan.delivery.mux and plan.delivery.mux.timecode,
            "encoder_options": dict(encoding.options),
            "files": files["output"],
        },
        **{
            role: each and {"name": each.name, "scale": each.facts.scale, "sha256": each.digest}
            for role, each in models.items()
        },
        "analysis": plan.analysis and asdict(plan.analysis),
        "denoise": plan.chain.denoise,
        "engine": plan.backend.engine,
        "precision": plan.backend.precision,
        "settings": {name: without_secrets(value) for name, value in asdict(settings).items()},
        "crop": _margins(framing.kept(first), first.shown_format.plane_sizes[0]),
        "bars": _margins(framing.placement(first), (framing.height, framing.width)),
        "cadence": {
            "usual": plan.deinterlace.dominant,
            "field_order": ("top" if plan.deinterlace.is_top_first else "bottom") if plan.deinterlace.kinds else None,
            "is_judged_by_stretch": len(plan.deinterlace.kinds) > 1,
        },
        "notes": notes,
    }
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(record, indent=2, default=os.fspath) + "\n")


def _margins(box: tuple[range, range], size: tuple[int, int]) -> dict[str, int]:
    rows, columns = box
    return {"left": columns.start, "top": rows.start, "right": size[1] - columns.stop, "bottom": size[0] - rows.stop}
