"""Set the password and the trusted TLS certificate of a network camera's client element."""

from pathlib import Path
from typing import Any

from unshade.core.urls import Url
from unshade.errors import AuthenticationError
from unshade.runtime.live.credentials import SecurityOptions, read_password
from unshade.runtime.live.gst import Gio, GLib, post_error


def configure_rtsp_clients(pipeline: Any, security: SecurityOptions) -> None:
    """Apply `security` to each `rtspsrc`. The password is set only if the element has a `user-id` and no `user-pw`.

    Args:
        pipeline: A source pipeline that has not started.
        security: The password file and the certificate.

    Raises:
        ConfigError: If the password file is invalid.
        AuthenticationError: If the certificate file is invalid, or if there is a password file and no user name.
    """
    for client in pipeline.iterate_all_by_element_factory_name("rtspsrc"):
        _set_password(client, security)
        certificate = _install_certificate(client, security.camera_certificate) if security.camera_certificate else None
        client.connect("accept-certificate", _accept_certificate, certificate)


def configure_http_client(client: Any, url: Url, security: SecurityOptions) -> None:
    """Set a `souphttpsrc`'s address, and apply `security` as for an `rtspsrc`.

    Args:
        client: The element, which has not started.
        url: The camera's URL.
        security: The password file, and the certificate, which must name the host.

    Raises:
        ConfigError: If the password file is invalid.
        AuthenticationError: If the certificate file is invalid, or if there is a password file and no user name.
    """
    client.set_property("location", url.address)
    client.set_property("user-id", url.user)
    client.set_property("user-pw", url.password)
    client.set_property("automatic-redirect", url.user is None)  # The login would go to the redirect's host too.
    _set_password(client, security)
    if security.camera_certificate:
        _install_certificate(client, security.camera_certificate)


def _set_password(client: Any, security: SecurityOptions) -> None:
    if not client.get_property("user-id"):
        if security.camera_password_file:
            raise AuthenticationError("`camera_password_file` needs a user name, as in rtsp://USER@HOST/PATH")
    elif client.get_property("user-pw") is None:
        client.set_property("user-pw", read_password("camera", security.camera_password_file))


def _install_certificate(client: Any, path: Path) -> Any:
    try:
        certificate = Gio.TlsCertificate.new_from_file(str(path))
        client.set_property("tls-database", Gio.TlsFileDatabase.new(str(path.absolute())))
    except GLib.Error as error:
        raise AuthenticationError(f"`camera_certificate` {path}: {error.message}") from error
    return certificate


def _accept_certificate(client: Any, connection: Any, peer_certificate: Any, errors: Any, ca_certificate: Any) -> bool:
    """Accept a certificate that failed validation only if it is the configured one, which seldom names the host."""
    if ca_certificate is not None and peer_certificate.is_same(ca_certificate):
        return True
    post_error(client, AuthenticationError("the TLS certificate is not trusted"))
    return False
