"""What the operator tells the service."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from upreel.errors import Refused
from upreel.settings import Settings

CLUSTER_SLOTS = 8
GROWTH_SECONDS = 900  # that a job waits for a cluster that grows on request


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of `upreel serve`, under the same names."""

    host: str = "127.0.0.1"
    port: int = 8642
    root: str = "."
    state: str | None = None
    new_token: bool = False
    allow_url: Sequence[str] = ()
    allow_encoder_option: Sequence[str] = ()
    slots: int | None = None
    max_streams: int = 16
    max_queue: int = 100_000
    stall_seconds: float = 60
    device: str = "auto"
    cluster: str | None = None
    min_devices: int = 0
    max_devices: int | None = None
    price: float | None = None
    watch: str | None = None
    watch_output: str | None = None
    watch_profile: str | None = None

    def __post_init__(self) -> None:
        Settings(device=self.device)
        if not self.root_folder.is_dir():
            raise Refused(f"--root {self.root} is not a folder")
        if not 0 < self.port < 65536:
            raise Refused(f"--port {self.port} must be from 1 to 65535")
        if min(self.job_slots, self.max_queue) < 1 or min(self.max_streams, self.min_devices, self.price or 0) < 0:
            raise Refused("--slots and --max-queue must be above zero, and no count or price below it")
        if (self.min_devices or self.max_devices is not None) and not self.cluster:
            raise Refused("--min-devices and --max-devices are requests to a cluster's autoscaler: add --cluster")
        if (self.min_devices or self.max_devices is not None) and (self.max_devices or 0) < max(self.min_devices, 1):
            raise Refused("--max-devices must be at least 1, and at least --min-devices")
        if (self.watch_output or self.watch_profile) and not self.watch:
            raise Refused("--watch-output and --watch-profile need --watch")

    @property
    def root_folder(self) -> Path:
        return Path(self.root).resolve()

    @property
    def state_folder(self) -> Path:
        import platformdirs

        return Path(self.state or platformdirs.user_state_dir("upreel")).resolve()

    @property
    def job_slots(self) -> int:
        usual = min(self.max_devices or CLUSTER_SLOTS, CLUSTER_SLOTS) if self.cluster else 1
        return usual if self.slots is None else self.slots

    @property
    def imposed(self) -> dict[str, object]:
        """The settings that are the operator's to choose."""
        wait = GROWTH_SECONDS if self.max_devices else None
        return {"device": self.device, "cluster": self.cluster, "cluster_wait": wait}
