"""Generates docs/keys.md from the table of actions: `python -m runwatch.tui.keys_page >docs/keys.md`."""

from runwatch.tui.actions import ACTIONS
from runwatch.tui.keymap import key_label

INTRODUCTION = """\
# Keys

<!-- Made from tui/actions.py by `python -m runwatch.tui.keys_page >docs/keys.md`. -->

The footer shows the keys that apply now, `?` lists them all, and `:` finds an action by name. To remap
one, give its id and its new keys in `config.toml`:

```toml
[dashboard.keys]
"run.launch" = "R,f2"
"app.quit" = "ctrl+q"
```

A key is a character or a name (`enter`, `escape`, `space`, `comma`, `pageup`, `f2`), with any of `ctrl+`,
`alt+` and `shift+` before it. The new keys replace the old ones. An unknown id, a bad key, or a key that
another action has in the same place stops the dashboard with a line that says so.
"""


def keys_page() -> str:
    """Return the page as Markdown, with a table for each scope."""
    lines = [INTRODUCTION.rstrip()]
    scopes = dict.fromkeys(action.scope for action in ACTIONS)
    for scope in sorted(scopes, key=lambda scope: (scope.title != "Everywhere", not scope.within)):
        lines += ["", f"## {scope.title}", "", "| keys | action | id |", "| --- | --- | --- |"]
        for action in ACTIONS:
            if action.scope is scope:
                keys = " ".join(f"`{key_label(key)}`" for key in action.keys.split(",")).replace("|", "\\|")
                lines.append(f"| {keys} | {action.summary} | `{action.id}` |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(keys_page(), end="")
