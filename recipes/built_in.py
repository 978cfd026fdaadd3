"""The recipe of each built-in model, and the sets of pairs that they are trained on."""

from dataclasses import replace

from upreel.training.recipe import Recipe

# Only the options that affect pairs count in these. An aligned set is made from the clips as well as the pictures.
PAIR_SETS = {
    "x2": Recipe(pairs=5000),
    "x3": Recipe(scale=3, pairs=1700),
    "x4": Recipe(scale=4, pairs=1700),
    "moving": Recipe(aligned=True, pairs=7000),
    "moving_x3": Recipe(aligned=True, scale=3, pairs=3000),
    "moving_x4": Recipe(aligned=True, scale=4, pairs=3000),
    "damaged": Recipe(aligned=True, scale=1, pairs=8000),
    "worn": Recipe(aligned=True, scale=4, worn=True, pairs=4000),
    "worn_x2": Recipe(aligned=True, worn=True, pairs=4000),
}


def _on(pair_set: str, **options: object) -> tuple[str, Recipe]:
    return pair_set, replace(PAIR_SETS[pair_set], bf16=True, **{"batch": 32, **options})


MODELS = {
    "standard": _on("x2", steps=100_000, rate=6e-3),
    "standard_x3": _on("x3", steps=50_000, rate=3e-3, init="standard_x3"),
    "standard_x4": _on("x4", steps=50_000, rate=3e-3, init="standard_x4"),
    "fast": _on("x2", width=12, depth=2, steps=60_000, rate=6e-3),
    "quality": _on("x2", width=32, depth=10, steps=100_000, rate=2e-3),
    "temporal": _on("moving", width=32, depth=5, steps=100_000, rate=2e-3, init="temporal"),
    "temporal_x3": _on("moving_x3", width=24, depth=5, steps=50_000, rate=2e-3, init="temporal_x3"),
    "temporal_x4": _on("moving_x4", width=24, depth=5, steps=50_000, rate=2e-3, init="temporal_x4"),
    "cleaner": _on("damaged", width=24, depth=4, steps=100_000, rate=2e-3, init="cleaner"),
    "restore": _on("worn", width=32, depth=8, steps=40_000, rate=1e-3, batch=16, perceptual=2.0, init="restore"),
    "restore_x2": _on("worn_x2", width=32, depth=8, steps=40_000, rate=1e-3, perceptual=1.0, init="restore_x2"),
}
