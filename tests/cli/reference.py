"""Writes the reference in docs/commands.md from the commands' own help: python -m tests.cli.reference"""

from pathlib import Path

import click

from runwatch.cli.root import root

PAGE = Path(__file__).parents[2] / "docs/commands.md"
MARK = "<!-- From here on, written by: python -m tests.cli.reference -->\n"


def contexts(command=root, parent=None):
    """One for each command, at any depth."""
    context = click.Context(command, parent, command.name, terminal_width=100, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from contexts(command.get_command(context, name), context)


def current_page():
    sections = (f"\n### {each.command_path}\n\n```\n{each.get_help()}\n```\n" for each in contexts())
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(current_page())
