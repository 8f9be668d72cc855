"""A certificate authority of our own, and a certificate from it for `localhost`."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder, with_address=False):
    """The paths of the authority's certificate, the server's certificate and the server's key."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=Test authority")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def sign(subject, subject_key, *extensions):
        public = subject_key.public_key()
        builder = x509.CertificateBuilder(
            issuer, subject, public, x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    addresses = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))] if with_address else []
    localhost = x509.SubjectAlternativeName([x509.DNSName("localhost"), *addresses])
    files = {
        "ca.pem": sign(issuer, authority_key, x509.BasicConstraints(True, None), signs_certificates),
        "server.pem": sign(x509.Name.from_rfc4514_string("CN=localhost"), key, localhost),
        "server.key": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o600)
    return [folder / name for name in files]
