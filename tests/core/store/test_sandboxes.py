import json

import msgspec

from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.store.sandboxes import SandboxInternals


def test_a_removal_that_has_begun_keeps_its_stored_key():
    stored = '{"endpoint": {"url": "local"}, "ambient": {}, "target_id": "abc", "fate": "expired"}'
    internals = msgspec.json.decode(stored, type=SandboxInternals)
    assert internals.end_state is SandboxState.EXPIRED
    assert json.loads(msgspec.json.encode(internals))["fate"] == "expired"
