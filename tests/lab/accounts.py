"""An account with a password, which only a lab's own sshd knows."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

USER, PASSWORD = "guest", "correct horse"
WITH_PASSWORDS = ("PermitRootLogin yes", "PasswordAuthentication yes")
WITH_PROMPTS = ("PermitRootLogin yes", "KbdInteractiveAuthentication yes", "UsePAM yes")
PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"


@contextmanager
def guest_account(lab):
    """Cover the files of accounts in the lab's mount namespace. The guest is root by another name."""
    digest = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True).strip()
    passwd, pam = lab.folder / "passwd", lab.folder / "pam.d"
    passwd.write_text(f"{Path('/etc/passwd').read_text()}{USER}:{digest}:0:0::{lab.folder}/home:/bin/sh\n")
    pam.mkdir(exist_ok=True)
    (pam / "sshd").write_text(PAM)
    inside = ["ssh", "-F", lab.ssh_config, "lab"]
    subprocess.run(
        [*inside, f"mount --bind {passwd} /etc/passwd && mount --bind {pam} /etc/pam.d"], check=True
    )
    try:
        yield
    finally:
        subprocess.run([*inside, "umount -l /etc/passwd /etc/pam.d"], check=True)


def count_in_log(lab, pattern):
    """Count the lines of the lab's sshd that match a regular expression."""
    return int(subprocess.run(["grep", "-acE", pattern, lab.folder / "log"], capture_output=True).stdout)
