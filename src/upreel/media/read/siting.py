"""Checks a source's chroma siting against its picture.

Most files state none, which means "left", yet many scalers have always made centred chroma. In camera footage the
difference cannot be measured or seen. In graphics and titles it can, and enlarging it gives every edge a fringe.
"""

import numpy as np

from upreel.media.frames import planes_of
from upreel.media.picture import Picture

MIN_CONTRAST = 0.3  # camera footage stays under 0.2
MAX_SKEW = 0.2  # 0 for centred chroma, 1 for left-sited
ROWS = 128


def is_plainly_centred(picture: Picture) -> bool:
    """Whether steps in colour line up with steps in brightness as only horizontally centred chroma does."""
    fmt = picture.format
    if fmt.family != "yuv" or fmt.subsampling[1] != 2 or fmt.width < 16:
        return False
    luma, *chroma = planes_of(picture.frame)[:3]
    stride = max(1, len(chroma[0]) // ROWS)
    count = fmt.width // 2 - 2
    brightness = abs(np.diff(luma[:: stride * fmt.subsampling[0]].astype(np.float32)))
    colour = np.hypot(*(np.diff(plane[::stride].astype(np.float32)) for plane in chroma))[:, :count]
    before, between, after = (float((colour * brightness[:, shift::2][:, :count]).sum()) for shift in range(3))
    return between - after > MIN_CONTRAST * between and abs(before - after) < MAX_SKEW * (between - after)
