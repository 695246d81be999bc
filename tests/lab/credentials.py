"""Keys and certificates that live as long as a lab."""

import subprocess

from tests.programs import require


def ssh_key(path, passphrase="", kind="ed25519"):
    subprocess.run(
        [require("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True
    )
    return path


def certificates(folder):
    """ca.pem; cert.pem and key.pem for a client; server.pem and server-key.pem for 127.0.0.1."""
    folder.mkdir()

    def make(certificate, key, *options):
        command = [
            require("openssl"),
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        command += ["-days", "30", "-subj", f"/CN={certificate}", "-out", certificate, "-keyout", key]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    make("ca.pem", "ca-key.pem")
    signed = ("-CA", "ca.pem", "-CAkey", "ca-key.pem", "-addext", "basicConstraints=CA:FALSE", "-addext")
    make("server.pem", "server-key.pem", *signed, "subjectAltName=IP:127.0.0.1")
    make("cert.pem", "key.pem", *signed, "extendedKeyUsage=clientAuth")
    return folder
