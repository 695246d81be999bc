"""Actions of the Hosts tab."""

from runwatch.tui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
