"""TLS, for DICOM and the web alike."""

import ssl

from retigon_node.errors import ConfigError
from retigon_node.settings.fields import ClientTls, ServerTls


def tls_context(tls: ServerTls | ClientTls) -> ssl.SSLContext:
    """TLS 1.2 or later. A client checks the server's certificate and name."""
    try:
        if isinstance(tls, ClientTls):
            context = ssl.create_default_context(cafile=tls.ca)
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            if tls.client_ca:
                context.load_verify_locations(tls.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in vars(tls).values() if path)
        raise ConfigError(f"The TLS files ({files}) cannot be used: {error.strerror}.") from error
    return context
