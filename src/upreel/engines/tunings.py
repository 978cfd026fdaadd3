"""The ways to launch a Triton convolution. They are raced on the device, and the fastest is remembered."""

TUNINGS = (  # BLOCK is pixels
    {"BLOCK": 128, "num_warps": 8, "num_stages": 3},
    {"BLOCK": 64, "num_warps": 4, "num_stages": 3},
    {"BLOCK": 128, "num_warps": 4, "num_stages": 2},
)
