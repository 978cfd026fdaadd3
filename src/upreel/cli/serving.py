"""`upreel serve`."""

from dataclasses import fields
from typing import Any

from upreel.cli import streaming
from upreel.cli.display import say
from upreel.cli.options import OPTIONS, Table, with_options
from upreel.errors import import_extra
from upreel.live.options import OF_FILES
from upreel.service.config import Config
from upreel.settings import CHOICES

OWN: Table = {
    "host": (str, "ADDRESS", "To listen on. Beyond loopback, put TLS in front."),
    "port": (int, "P", "To listen on."),
    "root": (str, "DIR", "Jobs name their files from here, and can reach nothing outside."),
    "state": (str, "DIR", "For the queue, on a local disk. Default: the user's state folder."),
    "new_token": (bool, "", "Replace the generated token, and show the new one."),
    "allow_url": (list[str], "URL", "Let jobs name this address, and those below it. May be repeated."),
    "allow_encoder_option": (list[str], "NAME", "Let jobs set this encoder option. May be repeated."),
    "slots": (int, "N", "Files worked on at once, besides one small one. Default: 1, or up to 8 on a cluster."),
    "max_streams": (int, "N", "Streams at once; more wait."),
    "max_queue": (int, "N", "Waiting jobs, beyond which more are refused."),
    "stall_seconds": (float, "S", "Restart a job or a stream that shows no sign of life for this long."),
    "device": OPTIONS["device"],
    "cluster": OPTIONS["cluster"],
    "min_devices": (int, "N", "GPUs, or without --device cuda cores, that the autoscaler is asked to keep."),
    "max_devices": (int, "N", "The most that it is asked for. Without this, it is not asked."),
    "price": (float, "N", "Of one device for an hour, from which each job's cost is given."),
    "watch": (str, "DIR", "Under the root: upscale each file that appears there."),
    "watch_output": (str, "DIR", "For their outputs. Default: upscaled, in the watched folder."),
    "watch_profile": (str, "NAME|FILE.toml[:NAME]", "Their options."),
}
JSON_TYPES = {str: "string", float: "number", int: "integer", bool: "boolean", list[str]: "array"}
OF_A_REQUEST: Table = {
    "input": (str, "", "A path from the service's root, or an address that it allows."),
    "output": (str, "", "Likewise. A job's may be a folder, or be left out."),
    "priority": (int, "", "Higher goes first. Default: 0."),
}


def _properties(table: Table, *leaving_out: str) -> dict[str, Any]:
    return {
        name: {"type": JSON_TYPES[kind], "description": f"{word}: {text}" if word else text}
        | ({"enum": list(filter(None, CHOICES[name]))} if name in CHOICES else {})
        | ({"items": {"type": "string"}} if kind == list[str] else {})
        for name, (kind, word, text) in (OF_A_REQUEST | table).items()
        if name not in (*leaving_out, *(field.name for field in fields(Config)), "cluster_wait")
    }


@with_options(Config, OWN)
def serve(given: dict[str, Any]) -> None:
    """Run a queue of jobs and streams, with an HTTP interface and a dashboard. UPREEL_TOKEN sets its token."""
    config = Config(**given)
    for module in ("fastapi", "uvicorn", "prometheus_client", "pynvml"):
        import_extra(module, "serve", "The service")
    from upreel.service.server import serve

    live = _properties(OPTIONS | streaming.CHANGED | streaming.OWN, *OF_FILES)
    serve(config, {"job": _properties(OPTIONS), "stream": live}, say)
