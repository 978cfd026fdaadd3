"""Checks a request against what the operator allows: when it is submitted, and again just before it runs."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from upreel.errors import Refused
from upreel.files import is_url
from upreel.jobs.destination import Destination
from upreel.jobs.naming import is_folder
from upreel.live.addresses import destination_address, source_address
from upreel.live.options import check_applies, live_settings
from upreel.media.read.location import is_sequence, numbered, numbers_of
from upreel.models.catalogue import BUILT_IN, CATALOGUE
from upreel.models.loading import is_model_reference
from upreel.profiles import profile_file
from upreel.service.config import Config
from upreel.service.schemas import Submission
from upreel.service.store import Kind
from upreel.settings import Settings


class Forbidden(Refused):
    """The operator has not allowed something that a request names."""


class Guard:
    """Paths are taken from the working folder, which the service makes its root."""

    def __init__(self, config: Config) -> None:
        self.config, self.root, self.state = config, config.root_folder, config.state_folder

    def checked(self, kind: Kind, request: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the request with its profile expanded, so that editing the profile later changes no accepted job."""
        try:
            return self._checked(kind, dict(request))
        except (OSError, ValueError) as error:  # the system's own limits on names, which differ between disks
            raise Refused(f"a path or an address cannot be used: {getattr(error, 'strerror', None) or error}") from None

    def _checked(self, kind: Kind, options: dict[str, Any]) -> dict[str, Any]:
        source, output = options.pop("input", None), options.pop("output", None)
        if not source or (kind == "stream" and not output):
            raise Refused('a stream needs "input" and "output"' if kind == "stream" else 'a job needs "input"')
        Submission(source, output)
        if isinstance(profile := options.get("profile"), str) and (place := profile_file(profile)):
            self._file(str(place[0]))
        parts = live_settings(options) if kind == "stream" else (Settings.of(options),)
        self._settings(parts[0])
        (self._stream if kind == "stream" else self._job)(source, output)
        if len(parts) == 2:
            settings, own = parts
            check_applies(replace(settings, cluster=self.config.cluster), own, destination_address(output))
        given = {
            field.name: value
            for part in parts
            for field in fields(part)
            if (value := getattr(part, field.name)) != field.default and field.name != "profile"
        }
        return {"input": source, "output": output or None, **given}

    def _settings(self, settings: Settings) -> None:
        for name in self.config.imposed:
            if getattr(settings, name) not in (getattr(Settings, name), self.config.imposed[name]):
                raise Forbidden(f"{name} is chosen by the service's operator")
        for name in settings.encoder_options.keys() - set(self.config.allow_encoder_option):
            raise Forbidden(f"the encoder option {name} needs the operator's --allow-encoder-option")
        for model in {str(settings.model), str(settings.clean or "auto")} - {"auto", *BUILT_IN}:
            if model in CATALOGUE or model.startswith("hf:"):
                self._address(CATALOGUE[model].address if model in CATALOGUE else f"https://huggingface.co/{model[3:]}")
            elif is_model_reference(model):
                self._file(model)
            else:
                raise Refused(f"unknown model {model!r}: use {', '.join(BUILT_IN)}, or a model's file")
        if settings.audio_from:
            self._input(os.fspath(settings.audio_from))
        if settings.work_dir:
            self.place(os.fspath(settings.work_dir))

    def _job(self, source: str, output: str | None) -> None:
        self._input(source)
        self.place(output or ("." if is_url(source) else str(Path(source).parent)))
        if output and not is_folder(output):
            Destination.of(output)

    def _stream(self, source: str, output: Any) -> None:
        (self._address if is_url(source) else self._file)(source)
        self.place(output)
        source_address(source)
        if (address := destination_address(output)).kind == "pipe":
            raise Forbidden(f"{output} is a pipe, which the service does not write to")
        if (path := address.path) and path.parent.is_dir():
            for other in (each for each in path.parent.iterdir() if each.name.startswith(path.stem)):
                self.place(str(other))

    def _input(self, text: str) -> None:
        if is_url(text):
            return self._address(text)
        self.place(text)
        names = [numbered(Path(text), each) for each in numbers_of(Path(text))] if is_sequence(Path(text)) else []
        for name in names or [Path(text)]:
            self._file(str(name))

    def _file(self, text: str) -> None:
        if is_url(text):
            raise Refused(f"{text} must be a file under the service's root")
        self.place(text)
        if not os.path.isfile(text):  # noqa: PTH113, which raises on a name that is too long
            raise Refused(f"{text} is not a file" if os.path.exists(text) else f"{text} does not exist")  # noqa: PTH110

    def place(self, text: str) -> None:
        if is_url(text):
            return self._address(text)
        try:
            if text == "-" or max(map(len, os.fsencode(text).split(b"/"))) > 255:
                raise ValueError
            real = Path(os.path.realpath(text))
        except ValueError:
            raise Refused(f"{text!r} cannot be a file's name here") from None
        if not real.is_relative_to(self.root) or (real.is_relative_to(self.state) and self.state != self.root):
            raise Forbidden(f"{text} is outside the service's root")

    def _address(self, text: str) -> None:
        if not any(is_under(text, allowed) for allowed in self.config.allow_url):
            raise Forbidden(f"{text} needs the operator's --allow-url")


def is_under(address: str, allowed: str) -> bool:
    """Whether an address has the scheme, host and port of an allowed one, and a path at or below its path."""
    if re.search(r"[\x00-\x1f\\#]|::[^\]]*$|@.*@", address):  # which FFmpeg or fsspec would read differently
        return False
    try:
        own, other = urlsplit(address), urlsplit(allowed)
        is_same_host = (own.scheme, own.hostname, own.port) == (other.scheme, other.hostname, other.port)
    except ValueError:
        return False
    steps, first = (unquote(each.path).rstrip("/").split("/") for each in (own, other))
    # Elsewhere, a query or a space gives FFmpeg options, such as to listen or to send from another address.
    has_options = own.query != other.query and not own.scheme.startswith(("http", "rtmp"))
    has_options |= " " in address and own.scheme.startswith("rt")
    return is_same_host and steps[: len(first)] == first and ".." not in steps and not has_options
