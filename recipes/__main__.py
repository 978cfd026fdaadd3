"""Makes the built-in models in two stages, which may run on different machines.

`prepare` writes everything that training reads to a folder. It needs PyAV, and no GPU.
`train` trains models from that folder, all at once, since one is too small to keep a GPU busy. It needs no PyAV.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))  # so that nothing need be installed

import torch
from safetensors.torch import load_file, save_file

from recipes.built_in import MODELS, PAIR_SETS
from recipes.pair_files import load_pairs, save_pairs
from upreel.training.fit import fit, new_network, save_model
from upreel.training.patches import Pair
from upreel.training.perceptual import download_vgg

VGG_FILE = "vgg16.safetensors"


def prepare(folder: Path, pictures: Path, clips: list[Path]) -> None:
    from upreel.training.pairs import make_pairs

    for name, recipe in PAIR_SETS.items():
        training, held_out = make_pairs(
            [pictures, *clips] if recipe.window > 1 else [pictures], recipe, lambda *_: None
        )
        (folder / name).mkdir(parents=True)
        save_pairs(training, folder / name, "training")
        save_pairs(held_out, folder / name, "held-out")
        print(f"{name}: {len(training)} pairs, and {len(held_out)} held out")
    save_vgg_features(folder / VGG_FILE)


def save_vgg_features(path: Path) -> None:
    """The convolutions alone, in bf16, which is an eighteenth of the download."""
    save_file({name: each.bfloat16() for name, each in load_file(download_vgg()).items() if "features" in name}, path)


@cache
def stored_pairs(folder: Path) -> tuple[list[Pair], list[Pair]]:
    return load_pairs(folder.glob("training-*.zip")), load_pairs(folder.glob("held-out-*.zip"))


def train(folder: Path, name: str, device: str) -> None:
    pair_set, recipe = MODELS[name]
    network, vgg = new_network(recipe, device), folder / VGG_FILE if recipe.perceptual else None
    with torch.cuda.stream(torch.cuda.Stream(network.peaks.device)) if network.peaks.is_cuda else nullcontext():
        for score in fit(
            network, *stored_pairs(folder / pair_set), folder / f"{name}.checkpoint", lambda *_: None, vgg
        ):
            print(f"{name}: {score:.3f} dB on held-out pairs", flush=True)
        save_model(network, folder / f"{name}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser("python -m recipes", description=__doc__)
    stages = parser.add_subparsers(dest="stage", required=True)
    preparing, training = stages.add_parser("prepare"), stages.add_parser("train")
    preparing.add_argument("folder", type=Path)
    preparing.add_argument("pictures", type=Path)
    preparing.add_argument("clips", type=Path, nargs="*")
    training.add_argument("folder", type=Path, help="where the models and their checkpoints are written too")
    training.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    training.add_argument("--device", default="auto")
    given = parser.parse_args()
    if given.stage == "prepare":
        prepare(given.folder, given.pictures, given.clips)
        return
    torch.set_num_threads(2)  # for each model's eigendecompositions
    with ThreadPoolExecutor(len(given.models)) as pool:
        list(pool.map(lambda name: train(given.folder, name, given.device), given.models))


if __name__ == "__main__":
    main()
