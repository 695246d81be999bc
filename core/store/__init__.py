"""The SQLite database: runs and the audit trail."""
