from runwatch.core.client import files
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.audit import ListAudit
from runwatch.tui.app import Dashboard
from runwatch.tui.files.browser import FileBrowser
from tests.tui.driving import burst, drive, see

SCRATCH = "local/scratch"


def test_a_folder_is_uploaded_browsed_viewed_and_downloaded(client, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("<h1>hello</h1>\n")
    monkeypatch.chdir(tmp_path)
    dashboard_client = AsyncSupervisorClient(via="dashboard")

    async def flow(pilot):
        await pilot.app.push_screen(FileBrowser(dashboard_client, SCRATCH))
        await see(pilot, "The folder is empty.")
        burst(pilot, "u", list("si"), "tab", "enter")
        await see(pilot, "Uploaded 1 file, 15 B", "▌site/")
        burst(pilot, "enter")
        await see(pilot, "▌index.html")
        burst(pilot, "enter")
        await see(pilot, "1  <h1>hello</h1>")
        burst(pilot, "d")
        await see(pilot, "Download index.html")
        burst(pilot, list("back/"), "enter")
        await see(pilot, "Downloaded 15 B")

    drive(Dashboard(dashboard_client), flow)
    assert (tmp_path / "back" / "index.html").read_text() == "<h1>hello</h1>\n"
    done = [(entry.action, entry.via) for entry in client.call(ListAudit()) if entry.outcome == "done"]
    assert done == [("file.download", "dashboard")] * 2 + [("file.upload", "dashboard")]
    assert files.read_file(client, SCRATCH, "site/index.html") == b"<h1>hello</h1>\n"
