"""The `cria` command. It stands outside the package, so that it starts without loading NumPy or the library."""

import os
import signal
import sys

# The wheel's libcurl knows only the place of the system that built it. Here are Debian's, Fedora's and others'.
CERTIFICATES = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
]


def main() -> None:
    if not os.environ.get("SSL_CERT_FILE"):
        os.environ["SSL_CERT_FILE"] = next(filter(os.path.exists, CERTIFICATES), "")
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "cria", "cria"), ["cria", *sys.argv[1:]])
