"""DICOM TLS, in which both sides show a certificate."""

import ssl

from radharm.errors import InputError
from radharm_daemon.config import Tls


def tls_context(files: Tls, *, server: bool) -> ssl.SSLContext:
    """TLS 1.2 or later, trusting only the configured authority."""
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=files.ca)
        context.load_cert_chain(files.certificate, files.key, password="")
    except OSError as error:
        raise InputError(
            f"TLS needs three readable PEM files, the key without a password: {files.certificate}, "
            f"{files.key} and {files.ca} ({error})."
        ) from error
    context.verify_mode = ssl.CERT_REQUIRED
    return context
