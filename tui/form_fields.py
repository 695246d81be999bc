"""The fields that the launch form and the sandbox form have in common."""

from collections.abc import Sequence

from textual.containers import VerticalGroup
from textual.widgets import Checkbox, Label

from runwatch.core.model.options import STDIN, SWITCH, VARIABLES, Option
from runwatch.tui.widgets.fields import Chooser, LineField
from runwatch.tui.widgets.lines_field import LinesField


class CheckField(Checkbox):
    """A checkbox whose mark changes with its state. Textual's own shows its state by colour alone."""

    DEFAULT_CSS = """
    CheckField.-textual-compact {
        margin-right: 1;
        background: transparent;
        &:focus { background: $selection; background-tint: transparent; }
        & > .toggle--button, &.-on > .toggle--button { color: $primary; background: $background; }
        & > .toggle--label, &:focus > .toggle--label {
            color: $foreground; background: transparent; text-style: none;
        }
    }
    """

    def __init__(self, label: str, *, name: str) -> None:
        super().__init__(label, id=name, compact=True)

    @property
    def BUTTON_INNER(self) -> str:  # type: ignore[override]
        return "✓" if self.value else "·"


Field = LineField | LinesField | CheckField | Chooser


def field_for(option: Option, hint: str) -> Field:
    """Return the widget in which an option's value is typed."""
    if option.kind is SWITCH:
        return CheckField(option.label, name=option.field)
    # A field of one line would keep only the first line of a paste.
    has_lines = option.kind in (VARIABLES, STDIN) or option.kind.repeats
    return (LinesField if has_lines else LineField)(hint, name=option.field)


class FormFields(VerticalGroup):
    """A form's fields by name, with a label beside each. The label of the one in focus is highlighted."""

    DEFAULT_CSS = """
    FormFields {
        .label { width: 13; color: $foreground; }
        .label.current { color: $primary; text-style: bold; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, Field] = {}
        self._labels: dict[str, Label] = {}

    @property
    def values(self) -> dict[str, str | bool]:
        """What each field holds."""
        return {
            name: field.text if isinstance(field, LinesField) else field.value
            for name, field in self.by_name.items()
        }

    def put(self, name: str, value: str | bool) -> None:
        field = self.by_name[name]
        if isinstance(field, CheckField):
            field.value = bool(value)
        elif isinstance(field, Chooser):
            field.value = str(value)
        else:
            field.put(str(value))

    def label_for(self, name: str, text: str) -> Label:
        """Return a new label for a field."""
        self._labels[name] = Label(text, classes="label")
        return self._labels[name]

    def focus_among(self, names: Sequence[str], direction: int) -> None:
        """Move the focus to the next or previous of these fields, or to the first if it is on none.

        Textual's own order goes by place on the screen, which a row that was just shown does not have yet.
        """
        fields = [self.by_name[name] for name in names]
        place = next((at + direction for at, field in enumerate(fields) if field is self.screen.focused), 0)
        self.screen.set_focus(fields[place % len(fields)])

    def mark_wrong(self, name: str | None) -> None:
        """Mark the field that an error is about, and no other."""
        for each, field in self.by_name.items():
            field.set_class(each == name, "wrong")

    def on_descendant_focus(self) -> None:
        for name, label in self._labels.items():
            label.set_class(self.by_name[name] is self.screen.focused, "current")
