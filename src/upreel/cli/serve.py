"""`upreel serve`."""

from typing import Any

from upreel.cli.display import say
from upreel.cli.options import with_options
from upreel.errors import import_extra
from upreel.service.config import Config


@with_options(Config)
def serve(given: dict[str, Any]) -> None:
    """Run a queue of jobs and streams, with an HTTP interface and a dashboard. UPREEL_TOKEN sets its token."""
    config = Config(**given)
    for module in ("fastapi", "uvicorn", "prometheus_client", "pynvml"):
        import_extra(module, "serve", "The service")
    from upreel.service.server import serve

    serve(config, say)
