"""The built-in colour themes. Each is a TOML file, which `tui/theming.py` reads."""
