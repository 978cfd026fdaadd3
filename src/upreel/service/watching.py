"""Submits the files that appear in a folder. It looks rather than listens, as network shares send no events."""

import logging
import threading
import time
from pathlib import Path

from upreel.errors import Refused
from upreel.jobs.batch import files_in
from upreel.service.guard import Guard
from upreel.service.scheduler import Scheduler
from upreel.service.store import Key
from upreel.settings import Settings

LOOK_SECONDS, STILL_SECONDS = 1, 3  # a file that has not changed for that long is taken to be whole


class Watcher:
    def __init__(self, guard: Guard, scheduler: Scheduler) -> None:
        self.guard, self.scheduler, self.store, config = guard, scheduler, scheduler.store, guard.config
        self.folder = Path(config.watch or "")
        self.output, self.profile = Path(config.watch_output or self.folder / "upscaled"), config.watch_profile
        self.label = Settings.of({"profile": self.profile}).label
        for folder in (self.folder, self.output):
            guard.place(str(folder))
        if not self.folder.is_dir():
            raise Refused(f"--watch {self.folder} is not a folder under the root")
        self._seen: dict[Path, tuple[str, float]] = {}  # each file's size and time, and since when it has had them

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(LOOK_SECONDS):
            try:
                self._look()
            except (OSError, Refused) as error:  # the share may come back, and the queue drain
                logging.getLogger("upreel").warning("cannot watch %s: %s", self.folder, error)

    def _look(self) -> None:
        seen, self._seen = self._seen, {}
        for path in files_in(self.folder, self.output, self.label):
            stat = path.stat()
            stamp, now = f"{stat.st_size} {stat.st_mtime_ns}", time.monotonic()
            since = seen[path][1] if seen.get(path, ("",))[0] == stamp else now
            is_taken = now - since >= STILL_SECONDS and self._submit(path, stamp)
            self._seen[path] = stamp, float("inf") if is_taken else since

    def _submit(self, path: Path, stamp: str) -> bool:
        """A file that changes, as after a pause in copying, replaces its own earlier job and that job's output."""
        key = Key.of(["watched", str(path)], stamp, may_change=True)
        if self.store.with_key(key):
            return True
        request = {
            "input": str(path),
            "output": f"{self.output / path.parent.relative_to(self.folder)}/",
            "profile": self.profile,
        }
        for earlier in self.store.with_name(key.name):
            self.scheduler.ask(self.scheduler.cancel, earlier.id, True)
            if (job := self.store.get(earlier.id)) and job.state == "done":
                request |= {"output": job.output, "overwrite": True}  # type: ignore[dict-item]
        try:
            checked = self.guard.checked("job", request)
        except Refused as error:
            logging.getLogger("upreel").warning("%s is passed over: %s", path, error)
            return True
        self.store.add("job", checked, 0, key, self.guard.config.max_queue)
        self.scheduler.wake()
        return True
