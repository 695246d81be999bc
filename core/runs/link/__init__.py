"""The supervisor's side of the runner: its shells, its orders and its replies."""
