import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """`pytest -m gpu tests/gpu` uses a real GPU. Every other run hides it, and interprets Triton's kernels."""
    if config.option.markexpr == "gpu":
        return
    from upreel.cluster.environment import LOOPBACK_ONLY, QUIET, TOKEN  # needs PyAV, which a GPU host may lack

    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    os.environ.update(QUIET, **LOOPBACK_ONLY, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN)  # before any imports Ray


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "gpu" and config.option.markexpr != "gpu") or None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["UPREEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """Real models and clips, which are not part of the project."""
    folder = os.environ.get("UPREEL_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("UPREEL_SHARED does not name the folder of real test material")
    return Path(folder)
