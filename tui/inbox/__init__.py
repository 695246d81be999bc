"""The Inbox tab, for the runs that wait for approval."""
