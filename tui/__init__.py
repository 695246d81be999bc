"""The dashboard. `app.py` starts it, and `actions.py` lists everything that a key can do."""
