"""The side tree, which the Runs tab mounts."""

from textual.screen import Screen

from runwatch.tui.targets.outline import Marks
from runwatch.tui.targets.tree import TargetTree
from runwatch.tui.theming import set_host_colors
from tests.tui.driving import go_to, see, see_row
from tests.tui.targets.fleet import fleet
from tests.tui.targets.frame import Alone


class TreeScreen(Screen):
    def __init__(self, listings):
        super().__init__()
        self.listings, self.asked = listings, []

    def compose(self):
        yield TargetTree(Marks())

    def on_mount(self):
        set_host_colors(listing.host for listing in self.listings)
        self.query_one(TargetTree).show({listing.host.name: listing for listing in self.listings})
        self.query_one(TargetTree).mark_busy({"prod/shop-db-1"})

    def on_open_shell(self, message):
        self.asked.append(("shell", message.target))

    def on_open_output(self, message):
        self.asked.append(("output", message.target))

    def on_launch_in(self, message):
        self.asked.append(("launch", *message.targets))


def test_the_side_tree_has_the_same_keys_and_keeps_its_warnings_in_28_columns(stage, snap_compare):
    app, screen = Alone(None, stage), TreeScreen(fleet(stage).listings)
    app.get_default_screen = lambda: screen

    async def flow(pilot):
        for name, tag in [("scratch", "not isolated"), ("edge", "offline"), ("vault", "read-only")]:
            await see_row(pilot, name, tag)
        await go_to(pilot, "shop-web-1")
        await pilot.press("s", "l", "space", "space", "enter")
        await see(pilot, "◆ 2 marked")
        assert screen.asked == [
            ("shell", "eu/shop-web-1"),
            ("output", "eu/shop-web-1"),
            ("launch", "eu/shop-web-1", "eu/shop-web-2"),
        ]

    assert snap_compare(app, run_before=flow, terminal_size=(28, 36))
