"""The runner's `netlink` mode, in a network namespace of the test's own."""

import errno
import os
import subprocess
from ipaddress import ip_address

import pytest

from runwatch.core.hosts.docker import firewall, netlink
from tests.programs import require

ADDRESS = "192.0.2.7"
ADD_ADDRESS = f'ip address add {ADDRESS} dev lo && exec "$@"'


def exchange(build, protocol, request, *wrapper):
    if os.geteuid():
        pytest.skip("a network namespace takes root")
    inside = [require("unshare"), "--net", "sh", "-c", ADD_ADDRESS, "sh", *wrapper]
    argv = [*inside, *build.emulator, build.program, "netlink", str(protocol), request, "0"]
    path = f"{os.path.dirname(require('ip', path=f'{os.defpath}:/usr/sbin'))}:{os.defpath}"  # noqa: PTH120
    return subprocess.run(argv, capture_output=True, env={"PATH": path, "ASAN_OPTIONS": "detect_leaks=0"})


def test_it_lists_the_addresses(build):
    done = exchange(build, netlink.ROUTE, netlink.list_addresses().hex())
    assert (done.returncode, done.stderr) == (0, b"")
    assert set(netlink.addresses_in(done.stdout)) == {ip_address(ADDRESS)}


@pytest.mark.parametrize("text", ["0", "zz", "000G"])
def test_a_request_that_is_not_hexadecimal_is_refused(build, text):
    done = exchange(build, netlink.ROUTE, text)
    assert (done.returncode, done.stderr) == (errno.EINVAL, b"")


def test_a_filter_that_the_kernel_refuses_or_does_not_confirm_is_a_failure(native_build):
    request = netlink.replace_filter(firewall.rules([], [], [])).hex()
    assert exchange(native_build, netlink.NETFILTER, request).returncode == 0
    powerless = (require("setpriv"), "--bounding-set=-net_admin")
    assert exchange(native_build, netlink.NETFILTER, request, *powerless).returncode == errno.EPERM
    assert exchange(native_build, netlink.NETFILTER, "00" * 16).returncode == errno.ENODATA
