"""Finds the chunks that release 0.2.0 saved, which were keyed on another description of the same plan."""

import hashlib

import av

from upreel.engines.backend import BUILT_IN_ON_CPU
from upreel.pipeline.filters.colour import ConvertPrimaries, Legalize
from upreel.pipeline.filters.network import Cleaner
from upreel.pipeline.filters.resample import Blend
from upreel.planning.plan import PICTURE_VERSION, Plan

KNOWN_FILTERS = {"deinterlace", "constant rate", "primaries", "clean", "model", "colour lock", "blend", "resample"}


def key_in_0_2_0(plan: Plan, *, locks_colour: bool) -> str | None:
    """None if that release could not have made this picture."""
    chain, found = plan.chain, plan.deinterlace
    if PICTURE_VERSION > 1 or {each.name for each in chain.without(Legalize).filters} - KNOWN_FILTERS:
        return None
    cleaner, blend, primaries = chain.find(Cleaner), chain.find(Blend), chain.find(ConvertPrimaries)
    backend = plan.backend if chain.float_models else BUILT_IN_ON_CPU
    description = {
        "versions": {"upreel": "0.2.0", "av": av.__version__, "ffmpeg": av.ffmpeg_version_info},
        "source": plan.source.fingerprint,
        "fields": f"Fields(usual={found.usual!r}, allowed={found.allowed}, is_top_first={found.is_top_first},"
        f" frame_rate={found.frame_rate!r}, trusts_flags={found.trusts_flags})",
        "treatment": f"{[cleaner and cleaner.model.digest, chain.network.model.digest]}"
        f" Treatment(model=None, cleaner=None, passes={chain.network.passes},"
        f" strength={blend.strength if blend else 1.0}, locks_colour={locks_colour}, at_most={chain.network.at_most},"
        f" primaries={primaries and (primaries.source, primaries.target)}, legalizes={bool(chain.find(Legalize))})",
        "backend": f"Backend(engine={backend.engine!r}, precision={backend.precision!r}, devices=(), tuning=0,"
        f" steps={backend.steps})",
        "framing": repr(plan.delivery.framing),
        "encoding": repr(plan.delivery.encoding),
        "chunks": [*(str(chunk.start) for chunk in plan.chunks), str(plan.chunks[-1].stop)],
    }
    return hashlib.sha256(repr(description).encode()).hexdigest()
