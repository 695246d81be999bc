"""Variables that an image may set, and that change how a shell or a standard tool behaves."""

from tests.lab import images

SHELL_IMAGES = (images.BUSYBOX, images.GNU, images.BASH44, images.BASH)

# There are two sets of options because one can hide another: with `noglob`, no pattern can fail.
STRICT = {
    "SHELLOPTS": "errexit:nounset:noclobber:pipefail:allexport:monitor:keyword:onecmd:physical:errtrace",
    "BASHOPTS": "failglob:xpg_echo:dotglob:nocasematch:extglob:inherit_errexit:lastpipe",
    "POSIXLY_CORRECT": "1",
    "TMOUT": "0.001",
    "FUNCNEST": "1",
    "IFS": "/0123456789e",
    "CDPATH": "/usr",
    "GLOBIGNORE": "*",
    "EXECIGNORE": "*/tar:*/stat:*/sleep",
}
NOISY = {
    "SHELLOPTS": "xtrace:verbose:noglob:history:histexpand:notify",
    "BASHOPTS": "nullglob:nocaseglob:globstar",
    "BASH_XTRACEFD": "1",
    "BASH_VERSION": "5.2",
    "BASH_COMPAT": "31",
    "BASH_FUNC_cat%%": "() { echo not cat; }",
    "BASH_FUNC_sleep%%": "() { exit; }",
    "ENV": "/etc/passwd",
    "BASH_ENV": "/etc/passwd",
    "LC_ALL": "xx_XX.UTF-8",
    "TAR_OPTIONS": "--verbose --exclude=*",
    "GREP_OPTIONS": "--invert-match",
    "QUOTING_STYLE": "c",
    "BLOCK_SIZE": "human-readable",
}
NO_BIN = {"PATH": "/opt/app/bin"}
ENVIRONMENTS = {"plain": {}, "strict": STRICT, "noisy": NOISY, "no-bin": NO_BIN}


def as_options(variables):
    """Return the options of `docker run` that set these variables."""
    return [f"--env={name}={value}" for name, value in variables.items()]
