"""FFmpeg's options for network addresses."""

import os


def tls_options() -> dict[str, str]:
    """Verify servers against `SSL_CERT_FILE`, or else Mozilla's roots. PyAV's GnuTLS finds none by itself on Debian."""
    import certifi

    return {"tls_verify": "1", "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where()}
