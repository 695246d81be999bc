import pytest

from tests.lab import images
from tests.lab.postgres import start_postgres


@pytest.fixture(scope="module")
def database(engine):
    name = start_postgres(engine)
    yield name
    engine.remove(name)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_the_old_bash_image_has_version_4_4(engine, start_container, shell):
    name = start_container(engine, images.BASH44)
    assert engine.execute(name, shell, "-c", "echo $BASH_VERSION").startswith("4.4.")


def test_postgres_is_its_containers_first_process(engine, database):
    assert engine.execute(database, "cat", "/proc/1/comm") == "postgres"


def test_a_command_beside_postgres_is_root(engine, database):
    assert engine.execute(database, "id", "-u") == "0"


def test_a_table_made_with_psql_is_in_a_compressed_dump(engine, database):
    engine.execute(database, "psql", "-U", "postgres", "-c", "create table orders as select 1 as id")
    dump = engine.execute(database, "sh", "-c", "pg_dump -U postgres | gzip | gzip -d")
    assert "CREATE TABLE public.orders" in dump


def test_a_container_can_run_under_gvisor(remote, start_container):
    name = start_container(remote, images.BUSYBOX, "--runtime", "runsc")
    assert "gVisor" in remote.execute(name, "dmesg")
