from runwatch.core.model.hosts import Target, name_order


def test_numbered_targets_are_in_the_order_of_their_numbers():
    names = ["api", "web-1", "web-2", "web-10"]
    targets = [Target(target="", host="", name=name, id="", state="running") for name in reversed(names)]
    assert [target.name for target in sorted(targets, key=name_order)] == names
