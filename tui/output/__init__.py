"""The output pane: from lines of a log to rows on the screen."""
