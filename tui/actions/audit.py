"""Actions of the Audit tab."""

from runwatch.tui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
