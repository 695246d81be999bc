"""The output pane, from the lines of a log to the rows on the screen.

`loader` fetches lines, `viewport` lays them out, and `view` paints them. `frame` puts a border around the
view, `pane` gives it keys, and `grid` tiles several panes.
"""
