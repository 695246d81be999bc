"""A real PostgreSQL that is its container's first process, as in the official image."""

from tests.lab import images
from tests.waiting import until

DATA = "/var/lib/postgresql/data"
# The container's user stays root, so that `docker exec` is root, and only the server is not.
START = f"""
mkdir -p {DATA} /var/run/postgresql && chown postgres: {DATA} /var/run/postgresql &&
exec setpriv --reuid postgres --regid postgres --clear-groups sh -c '
    [ -e {DATA}/PG_VERSION ] || initdb --no-sync --auth trust --pgdata {DATA} && exec postgres -D {DATA}'
"""


def start_postgres(lab, *options, name=None):
    """Start a container with these options of `docker run`, and return its name once `psql` can connect."""
    name = lab.container(images.POSTGRES, *options, name=name, command=("sh", "-c", START))

    def accepts_connections():
        if lab.docker("inspect", "--format", "{{.State.Running}}", name) != "true":
            raise RuntimeError(f"PostgreSQL did not start: {lab.output(name)}")
        return "accepting connections" in lab.docker(
            "exec", name, "pg_isready", "-U", "postgres", check=False
        )

    until(accepts_connections, "PostgreSQL", 60)
    return name
