"""Each tab joins its widgets to the supervisor, and owns the tasks that do so."""
