"""FFmpeg's options for network addresses."""

import os

RECONNECT_SECONDS = 15  # FFmpeg doubles its wait between attempts, and gives up when the wait would pass this


def tls_options() -> dict[str, str]:
    """Verify servers against `SSL_CERT_FILE`, or else Mozilla's roots. PyAV's GnuTLS finds none by itself on Debian."""
    import certifi

    return {"tls_verify": "1", "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where()}


def http_options() -> dict[str, str]:
    """A dropped connection is taken up again at the same byte, where the server serves ranges."""
    return tls_options() | {"reconnect": "1", "reconnect_delay_max": str(RECONNECT_SECONDS)}
