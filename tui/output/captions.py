"""The words on a pane's border and in its bar."""

from runwatch.core.model.display import counted, printable
from runwatch.core.model.output import Stream
from runwatch.tui import run_text
from runwatch.tui.keymap import first_key
from runwatch.tui.output.search import Search
from runwatch.tui.output.subject import OutputSource
from runwatch.tui.output.view import Selection
from runwatch.tui.output.viewport import Viewport
from runwatch.tui.styled_text import Part, joined, shorten, width_of
from runwatch.tui.theming import host_role

PIN = "◆ "
LEAST_NAME = 8


def border_title(
    subject: OutputSource, port: Viewport, stream: Stream | None, pinned: bool, width: int
) -> list[Part]:
    states = [subject.status(), [(f"{stream} only", "accent")] if stream else []]
    if port.new_lines:
        roomy = width > 44
        states.append(
            [
                (
                    f"paused, {counted(port.new_lines, 'new line')}" if roomy else f"+{port.new_lines:,}",
                    "warning",
                )
            ]
        )
    elif subject.live and not port.following:
        states.append([("paused", "warning")])
    elif subject.live and not states[0] and (width > 32 or len(subject.name) + 14 < width):
        states.append([("following", "muted")])
    state = joined(states)
    pin = PIN if pinned else ""
    name = shorten(subject.name, max(width - width_of(state) - len(pin) - (3 if state else 0), 3))
    return joined([[(pin, "primary"), (name, "bold foreground")], state])


def border_subtitle(subject: OutputSource, port: Viewport, warnings: list[Part], width: int) -> list[Part]:
    """What does not fit is dropped from the end."""
    facts = [[warning] for warning in warnings]
    if subject.run:
        room = width - sum(width_of(fact) + 3 for fact in facts)
        if room >= LEAST_NAME:
            facts.append([(shorten(printable(subject.target), room), host_role(subject.target, "muted"))])
    if not port.following and port.rows:
        facts.append([(f"{port.rows[-1].entry.key + 1:,} of {port.window.total:,}", "muted")])
    if subject.run:
        facts += [[(run_text.author(subject.run), "muted")], [(subject.run.id, "muted")]]
    while len(facts) > 1 and width_of(joined(facts)) > width:
        facts.pop()
    return joined(facts)


def search_label(*, regex: bool, filtering: bool) -> str:
    return ("Filter" if filtering else "Search") + (" (regex)" if regex else "")


def search_progress(search: Search, subject: OutputSource | None) -> list[Part]:
    state, unseen = search.state, not_searched(search, subject)
    if search.error:
        return [(printable(search.error.message), "error")]
    if not state:
        return [("searching…", "muted")]
    if state.stalled:
        return [(f"slow pattern, at {state.share:.0%}; {first_key('output.leave')} cancels", "warning")]
    if not search.caught_up:
        return [(f"{counted(state.matches, 'match')} so far · {int(state.share * 100)}%", "warning")]
    but = [(f" {unseen}", "warning")] if unseen else []
    if not state.matches:
        return [("none found", "warning"), *but] if but else [("no matches", "warning")]
    if not search.current:
        return [(counted(state.matches, "match"), "foreground"), *but]
    wrapped = [("wrapped round · ", "warning")] if search.wrapped and state.matches > 1 else []
    place = f"{search.current.index + 1:,} of {counted(state.matches, 'match')}"
    return [*wrapped, (place, "foreground"), *but]


def not_searched(search: Search, subject: OutputSource | None) -> str:
    """Returns words to follow a count of matches, if the search could not see all of the output."""
    if search.state and search.state.damaged:
        return "outside the damaged part"
    if subject and subject.loading:
        return "so far"
    if subject and subject.partial:
        return "in the loaded lines"
    if subject and (subject.incomplete or (subject.run and subject.run.pruned)):
        return "in what the log kept"
    return ""


def search_terms(search: Search, *, filtering: bool, out_of_sight: bool) -> list[Part]:
    if out_of_sight and search.current:
        return [("In the omitted part ", "bold primary"), (printable(search.current.excerpt), "foreground")]
    label = search_label(regex=search.query.regex, filtering=filtering)
    return [(label + " ", "bold primary"), (printable(search.query.text), "foreground")]


def selecting(selection: Selection) -> tuple[list[Part], list[Part]]:
    what = (
        f"{counted(len(selection.keys), 'line')} selected" if selection.anchored else "Move to the first line"
    )
    again = "start elsewhere" if selection.anchored else "start here"
    keys = f"{first_key('output.copy')} copy  {first_key('output.select')} {again}"
    return [(what, "bold primary")], [(keys, "muted")]
