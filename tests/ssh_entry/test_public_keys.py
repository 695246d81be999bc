import subprocess
from pathlib import Path

import pytest

from runwatch.cli.ssh_keys import parse_public_key, read_public_key
from runwatch.core.model.errors import InvalidInput
from tests.lab.credentials import ssh_key
from tests.programs import require


def keygen(*args):
    return subprocess.run([require("ssh-keygen"), *args], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return ssh_key(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture
def public(private):
    return Path(f"{private}.pub").read_text().strip()


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_each_kind_of_key_has_the_fingerprint_that_openssh_gives_it(tmp_path, kind):
    file = f"{ssh_key(tmp_path / 'key', kind=kind)}.pub"
    expected = (Path(file).read_text().strip(), keygen("-l", "-f", file).split()[1])
    assert read_public_key(file) == expected
    assert parse_public_key(keygen("-e", "-f", file).replace("\n", "\r\n").encode()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize(
    "form", ["{}", "\r\n# mine\r\n  {}\tbüro laptop \r\n\r\n", '{} command="x" PRIVATE KEY']
)
def test_a_key_reads_the_same_however_it_was_saved(public, form, encoding):
    assert parse_public_key(form.format(public).encode(encoding)).text == public


def test_a_key_in_utf_16_is_refused_with_the_remedy(public):
    with pytest.raises(InvalidInput, match="save the file as UTF-8"):
        parse_public_key(public.encode("utf-16"))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("", "holds no public key"),
        ("{0}\n{0}", "holds 2 keys"),
        ("{0} laptop{0} desk", "holds 2 keys"),
        ('from="10.0.0.1",no-pty {0}', "has options"),
        ("{0:.60}", "damaged or cut short"),
        ("PuTTY-User-Key-File-3: ssh-ed25519\n", "is a private key"),
        ("{0:<70000}", "too large"),
    ],
)
def test_what_is_not_one_plain_key_is_refused_by_name(public, form, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_public_key(form.format(public).encode())


def test_a_private_key_and_a_certificate_are_refused_without_being_repeated(private):
    with pytest.raises(InvalidInput, match=r"is a private key.*\.pub") as raised:
        read_public_key(str(private))
    assert private.read_text().split("\n")[1] not in raised.value.message
    keygen("-s", private, "-I", "oncall", f"{private}.pub")
    with pytest.raises(InvalidInput, match="is a certificate"):
        read_public_key(f"{private}-cert.pub")
