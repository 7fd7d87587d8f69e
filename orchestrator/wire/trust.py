"""Decides whether the coordinator at a TCP address is the right one, before any token is sent to it."""

import ipaddress
import os
import re
import socket
import ssl
from pathlib import Path

import grpc

from orchestrator.errors import ClusterError, UsageError
from orchestrator.wire import tokens

_ADDRESS = re.compile(r"(?:([\w.-]+)|\[([\da-fA-F:.]+)\]):(\d{1,5})")
_ANSWER_SECONDS = 10
_OTHER_TOKEN = "Set ORCH_TOKEN to the token that this coordinator printed, or was started with."


class UnreachableError(ClusterError):
    def __init__(self, address: str, why: str = "", remedy: str = "") -> None:
        cause = f"cannot reach the coordinator at {address}" + (f": {why}" if why else "")
        super().__init__(cause, remedy or "Check the address, and that `orch coordinator` runs there.")


def split_address(address: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(address)) or int(found[3]) > 65535:
        raise UsageError(f"{address[:200]!r} is not an address", "Write it as HOST:PORT.")
    return found[1] or found[2], int(found[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def credentials(address: str, token: str) -> tuple[grpc.ChannelCredentials | None, str]:
    """None for plain text, which only loopback may use. Also the name to expect, if not the host's."""
    host, port = split_address(address)
    certificate = _certificate(address, host, port)
    if not token:
        raise ClusterError(f"the coordinator at {address} needs a token", _OTHER_TOKEN)
    if certificate is None:
        if not is_loopback(host):
            raise ClusterError(f"{address} does not use TLS, so the token was not sent", "Check the address.")
        return None, ""
    pin = tokens.split(token)[1]
    if not pin and re.search("orch_[cw]_", token) and tokens.CERTIFICATE_NAME.encode() in certificate:
        raise ClusterError(
            "ORCH_TOKEN is cut short, or has something added", "Copy it whole, with what follows the dot."
        )
    if pin or tokens.CERTIFICATE_NAME.encode() in certificate:
        if not (pin == tokens.pin_of(certificate) if pin else _proves(certificate, token)):
            raise ClusterError(f"the certificate at {address} does not match the token", _OTHER_TOKEN)
        root = ssl.DER_cert_to_PEM_cert(certificate).encode()
        return grpc.ssl_channel_credentials(root), tokens.CERTIFICATE_NAME
    authorities = os.environ.get("ORCH_CA_FILE") or ssl.get_default_verify_paths().cafile
    try:
        _handshake(ssl.create_default_context(cafile=authorities), host, port)  # for a reason that gRPC hides
        return grpc.ssl_channel_credentials(Path(authorities).read_bytes() if authorities else None), ""
    except OSError as error:
        why = error.verify_message if isinstance(error, ssl.SSLCertVerificationError) else error
        raise ClusterError(
            f"cannot verify the certificate at {address}: {why}",
            "Use the name that it was issued for, and set ORCH_CA_FILE if a private authority issued it.",
        ) from None


def _certificate(address: str, host: str, port: int) -> bytes | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        return _handshake(context, host, port)
    except (ssl.SSLError, ConnectionResetError) as error:
        if isinstance(error, ssl.SSLEOFError):
            raise UnreachableError(address, "it closed the connection") from None
        return None
    except TimeoutError:
        raise UnreachableError(address, f"no answer in {_ANSWER_SECONDS} s") from None
    except (OSError, UnicodeError) as error:
        raise UnreachableError(address, getattr(error, "strerror", "") or str(error)) from None


def _handshake(context: ssl.SSLContext, host: str, port: int) -> bytes | None:
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection((host, port), _ANSWER_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=host) as secured,
    ):
        return secured.getpeercert(binary_form=True)


def _proves(certificate: bytes, token: str) -> bool:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_der_x509_certificate(certificate).public_key()
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return tokens.proof(token, encoded).encode() in certificate
