"""The SQLite database: runs, sandboxes, snapshots, workspaces and the audit trail."""
