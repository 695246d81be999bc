"""The read-only switch, through a name that it was not set on."""

from tests.cli.driver import only_line
from tests.lab import images


def test_every_change_is_refused_by_another_route_while_the_read_only_one_is_down(
    cli, remote, start_container, monkeypatch, tmp_path
):
    monkeypatch.setenv("DOCKER_HOST", remote.docker_host)
    web, config = f"docker/{start_container(remote)}", tmp_path / "ssh_config"
    config.write_text(remote.ssh_config.read_text())
    cli("host", "add", "prod", remote.ssh_url, "--ssh-config", str(config))
    place = f"--host docker --image {images.BUSYBOX}"
    cli(*f"sandbox create {place} box".split())
    cli("host", "edit", "prod", "--read-only")
    cli("supervisor", "stop")
    config.unlink()
    access = {host["name"]: host["read_only"] for host in cli.json("host ls")}
    assert access == {"local": False, "docker": True, "prod": True}
    for command, status in (
        (f"exec {web} -- true", 125),
        (f"cp - {web}:/tmp/file", 1),
        (f"expose {web} 80", 1),
        (f"sandbox create {place}", 1),
        (f"sandbox run {place} -- true", 125),
        ("sandbox snapshot docker/box", 1),
        ("sandbox extend docker/box", 1),
        ("sandbox rm -y docker/box", 1),
    ):
        assert "the same engine as 'prod'" in only_line(cli(*command.split(), status=status).stderr)
    cli("host", "edit", "docker", "--writable")
    cli("sandbox", "rm", "-y", "docker/box")
