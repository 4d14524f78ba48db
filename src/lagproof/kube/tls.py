"""TLS settings from PEM text, without a key ever touching a disk."""

import os
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def trusting(authorities: bytes | None) -> ssl.SSLContext:
    """A context that trusts only these CAs, or else the system's. Raises ValueError."""
    # Not `create_default_context`: from Python 3.13 it rejects many clusters' own authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, an intermediate will do.
    if authorities is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=b"\n".join(_CERTIFICATE.findall(authorities)).decode())
    except (ssl.SSLError, ValueError):
        raise ValueError("it holds no certificate in PEM form") from None
    return context


def present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Add a client certificate. Raises ValueError."""

    def no_password() -> bytes:  # Without this, OpenSSL would prompt on the terminal.
        raise ValueError("the key is encrypted")

    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        try:
            context.load_cert_chain(certificate_path, key_path, no_password)
        except OSError as error:
            # Often replaced by the error of a failed seek on the pipe.
            reason = getattr(error, "reason", None)
            problem = "the certificate and key are not a matching pair in PEM form"
            raise ValueError(f"{problem} ({reason})" if reason else problem) from None


@contextmanager
def _as_path(data: bytes) -> Iterator[str]:
    """`ssl` reads keys only by path, so give it a pipe's."""
    reader, writer = os.pipe()

    def feed() -> None:  # In a thread, since a long chain may not fit the pipe.
        with suppress(BrokenPipeError), open(writer, "wb") as pipe:
            pipe.write(data)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
        feeder.join()
