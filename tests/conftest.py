import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from upreel.cluster.environment import LOOPBACK_ONLY, QUIET, TOKEN

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
os.environ["TRITON_INTERPRET"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a GPU has tests of its own: python -m benchmarks.gpu
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ |= {**QUIET, **LOOPBACK_ONLY, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}  # before any imports Ray

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
