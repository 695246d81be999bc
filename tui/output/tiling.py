"""How panes share the room that the grid has."""

from typing import NamedTuple

LEAST_WIDTH, LEAST_HEIGHT = 24, 4  # with the border: a title, and two rows of output
GOOD_WIDTH, GOOD_HEIGHT = 64, 12


class Tiling(NamedTuple):
    panes: int  # how many fit at once
    columns: int

    @property
    def rows(self) -> int:
        return -(-self.panes // self.columns)

    def neighbour(self, index: int, across: int, down: int) -> int:
        row, column = divmod(index, self.columns)
        row = max(min(row + down, self.rows - 1), 0)
        column = max(min(column + across, self.columns - 1), 0)
        return min(row * self.columns + column, self.panes - 1)


def tile(panes: int, width: int, height: int) -> Tiling:
    most_columns, most_rows = max(width // LEAST_WIDTH, 1), max(height // LEAST_HEIGHT, 1)
    count = max(min(panes, most_columns * most_rows), 1)
    choices = (Tiling(count, columns) for columns in range(1, min(most_columns, count) + 1))
    return max(
        (tiling for tiling in choices if tiling.rows <= most_rows),
        key=lambda tiling: min(width / tiling.columns / GOOD_WIDTH, height / tiling.rows / GOOD_HEIGHT),
    )
