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
    from upreel.training.train import pairs_for

    for name, recipe in PAIR_SETS.items():
        material = [pictures, *clips] if recipe.aligned else [pictures]
        for number, (training, held_out) in enumerate(pairs_for(material, recipe, lambda *_: None)):
            (part := folder / name / str(number)).mkdir(parents=True)  # one for each of a model's networks
            save_pairs(training, part, "training")
            save_pairs(held_out, part, "held-out")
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
    networks = [new_network(each, device) for each in recipe.networks]
    vgg = folder / VGG_FILE if recipe.perceptual else None
    for number, network in enumerate(networks):
        pairs, checkpoint = stored_pairs(folder / pair_set / str(number)), folder / f"{name}.{number}.checkpoint"
        with torch.cuda.stream(torch.cuda.Stream(network.peaks.device)) if network.peaks.is_cuda else nullcontext():
            for score in fit(network, *pairs, checkpoint, lambda *_: None, vgg):
                print(f"{name}, network {number}: {score:.3f} dB on held-out pairs", flush=True)
    save_model(networks, folder / f"{name}.onnx")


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
