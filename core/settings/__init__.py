"""Reads config.toml. Its keys are the fields of `core.model.settings.Settings`."""
