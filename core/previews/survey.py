"""What a target has to relay a connection with, and how that is started."""

from importlib.resources import files

from runwatch.core.hosts.scripts import script

RELAY = script(__package__, "relay.sh")
PYTHON_RELAY = files(__package__).joinpath("relay_program.py").read_text()
FOR_EVER = "2000000"  # seconds to wait for one direction once the other has ended
# What makes each pass on the end of its input. The other flavours do so unasked.
NC_OPTIONS = {"openbsd": ["-N"], "traditional": ["-q", FOR_EVER]}
# Best first, with what else each needs.
PROGRAMS = {
    "socat": {"counter", "sleep"},
    "python3": {"counter", "sleep"},
    "nc": {"counter", "sleep", "table", "grep", "ls"},
    "bash": {"dd", "sleep", "cat"},
}
WORDS = {"counter": "tee and wc", "table": "/proc/net/tcp"}
BIG_ENDIAN = ("s390", "s390x", "ppc", "ppc64", "sparc64")


class Survey:
    def __init__(self, shell: str, lines: list[str]) -> None:
        """From the first answer of guard.sh."""
        pairs = [line.partition(" ")[::2] for line in lines]
        facts = dict(pairs)
        self._shell, self._nc = shell, facts.get("nc", "")
        self._has = has = {value for name, value in pairs if name == "has"}
        self._counter = "dd" if "dd" in has else "wc"  # some builds of busybox have a dd that counts no bytes
        has |= {"counter"} if self._counter in has else set()
        self.guard_pid = facts["pid"]
        self.big_endian = facts.get("machine") in BIG_ENDIAN
        self.sees_sockets = {"table", "grep"} <= has
        usable = (name for name, needs in PROGRAMS.items() if {name, *needs} <= has)
        self.program = next(usable, None)
        self.speaks_ipv6 = "ipv6" in has and (self.program, self._nc) != ("nc", "traditional")
        self.passes_end_of_input = self.program != "bash" or "perl" in has

    @property
    def lack(self) -> str:
        """Why there is no program."""
        for name, needs in PROGRAMS.items():
            if name in self._has:
                missing = ", ".join(sorted(WORDS.get(need, need) for need in needs - self._has))
                return f"has {name}, but not the {missing} to go with it"
        return "has none of socat, python3, nc and bash"

    def command(self, address: str, port: int) -> list[str]:
        program: list[str] = []
        if self.program == "socat":
            server = f"TCP6:[{address}]:{port}" if ":" in address else f"TCP:{address}:{port}"
            program = ["socat", "-d", "-b65536", f"-t{FOR_EVER}", "STDIN!!STDOUT,shut-close"]
            program.append(f"{server},nodelay")
        elif self.program == "python3":
            program = ["python3", "-I", "-S", "-c", PYTHON_RELAY, address, str(port)]
        elif self.program == "nc":
            program = ["nc", *NC_OPTIONS.get(self._nc, ()), address, str(port)]
        shell = self._shell if program else "bash"
        return [shell, "-c", RELAY, "runwatch-relay", address, str(port), self._counter, *program]
