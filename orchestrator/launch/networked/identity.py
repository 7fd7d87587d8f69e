"""A coordinator's tokens and certificate. What it makes is kept, so that join lines outlast a restart."""

import datetime
import json
import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import NameOID

from orchestrator.coordinator.authenticator import CLIENT
from orchestrator.coordinator.token_store import WORKER, TokenStore
from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.folders import write_private
from orchestrator.wire import tokens

_FORMAT = 1


@dataclass(frozen=True)
class Identity:
    secrets: dict[str, str]  # by role
    key: bytes
    certificate: bytes
    pin: str  # empty for the operator's certificate
    given: bool  # the operator chose the token


def load(folder: Path, token: str, certificate: Path | None, key: Path | None) -> Identity:
    """`token`, if it is not empty, serves both roles."""
    if bool(certificate) != bool(key):
        raise UsageError("--tls-cert and --tls-key go together", "Give both, or neither for a self-made one.")
    kept = _kept(folder / "identity.json", token)
    if tokens.split(token)[0] in (kept[CLIENT], kept[WORKER]) or TokenStore(folder).find(
        tokens.split(token)[0]
    ):
        token = ""  # One of its own, left in the shell from a submit. It must not gain the other role.
    by_role = {role: tokens.split(token)[0] or kept[role] for role in (CLIENT, WORKER)}
    if not (certificate and key):
        pin = tokens.pin_of(ssl.PEM_cert_to_DER_cert(kept["certificate"]))
        return Identity(by_role, kept["key"].encode(), kept["certificate"].encode(), pin, bool(token))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        return Identity(by_role, key.read_bytes(), certificate.read_bytes(), "", bool(token))
    except OSError as error:
        raise UsageError(
            f"cannot use {certificate} with {key}: {error.strerror}",
            "Give a PEM certificate and its unencrypted key.",
        ) from None


def _kept(path: Path, token: str) -> dict[str, str]:
    if path.exists():
        try:
            kept = json.loads(path.read_bytes())
            if kept["format"] != _FORMAT:
                raise ValueError
            public_key = _public_bytes(
                x509.load_pem_x509_certificate(kept["certificate"].encode()).public_key()
            )
        except (ValueError, KeyError, TypeError):
            raise ClusterError(
                f"{path} is damaged, or a newer Orch wrote it", "Delete it to make new tokens."
            ) from None
        if (
            not token
            or token.startswith(("orch_c_", "orch_w_"))
            or kept["proof"] == tokens.proof(token, public_key)
        ):
            return dict(kept)
    kept = {
        "format": _FORMAT,
        **{role: f"orch_{role[0]}_{secrets.token_hex(16)}" for role in (CLIENT, WORKER)},
    }
    kept.update(_make_certificate(token))
    write_private(path, json.dumps(kept))
    return dict(kept)


def _make_certificate(token: str) -> dict[str, str]:
    key = ec.generate_private_key(ec.SECP256R1())
    proof = tokens.proof(token, _public_bytes(key.public_key())) if token else "pinned"
    parts = {NameOID.COMMON_NAME: tokens.CERTIFICATE_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME: proof}
    name = x509.Name([x509.NameAttribute(kind, value) for kind, value in parts.items()])
    # The token vouches for it, so neither a date nor a worker's wrong clock need ever stop it.
    lifetime = (datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1))
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *lifetime)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.DNSName(tokens.CERTIFICATE_NAME)]), False
    )
    return {
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        "certificate": builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(),
        "proof": proof,
    }


def _public_bytes(key: CertificatePublicKeyTypes) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
