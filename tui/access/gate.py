"""The one place where an action is allowed or not, be it for a key, a click, the footer or the palette."""

from collections.abc import Mapping

from textual.actions import ActionParseResult
from textual.app import App
from textual.dom import DOMNode

from runwatch.tui.access.rights import Rights

# Textual's app has more, which save screenshots, suspend the process and open its own palette.
APP_ACTIONS = {"quit", "help_quit", "next_theme", "focus_next", "focus_previous"}

_ids: dict[type[DOMNode], dict[str, str]] = {}  # by handler, for each class that holds a scope


class GatedApp(App[None]):
    rights = Rights()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in APP_ACTIONS

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        # Only a link in markup comes already parsed, and the dashboard draws none.
        if not isinstance(action, str) or not self._allowed(action, default_namespace or self):
            return False
        return await super().run_action(action, default_namespace, namespaces)

    def open_url(self, url: str, *, new_tab: bool = True) -> None:
        """Never: it starts a program on this machine, which may be a remote person's server."""

    def has_use(self, node: DOMNode) -> bool:
        """A dialog with none of its actions left could not even be closed."""
        return any(self.rights.allows(binding.id) for _, binding in node._bindings if binding.id)

    def _check_action_state(self, action: str, default_namespace: DOMNode) -> bool | None:
        allowed = self._allowed(action, default_namespace)
        return allowed and super()._check_action_state(action, default_namespace)

    def _allowed(self, handler: str, node: DOMNode) -> bool:
        """Bindings with no id are Textual's own, which edit text and move the focus."""
        if type(node) not in _ids:
            _ids[type(node)] = {binding.action: binding.id for _, binding in node._bindings if binding.id}
        action_id = _ids[type(node)].get(handler)
        return action_id is None or self.rights.allows(action_id)
