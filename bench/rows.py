"""One measurement, and how it is printed."""

from typing import NamedTuple

HEADING = "| work | runwatch | peer | ratio | at most |\n| --- | --- | --- | --- | --- |"
TIMES = "\N{MULTIPLICATION SIGN}"


class Row(NamedTuple):
    work: str
    ours: float
    unit: str  # ms, s, MB, or % for a share of one core
    peer: str = ""
    theirs: float | None = None
    limit: float | None = None  # on `figure`
    goal: float | None = None  # on `figure` too, but missing it is no failure
    by_difference: bool = False

    @property
    def figure(self) -> float:
        if self.theirs is None:
            return self.ours
        return self.ours - self.theirs if self.by_difference else self.ours / self.theirs

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.figure > self.limit

    def __str__(self) -> str:
        unit, peer, ratio = f" {self.unit}", "", ""
        if self.theirs is not None:
            unit = f"{unit} more" if self.by_difference else TIMES
            peer, ratio = f"{self.peer}: {self._amount(self.theirs)}", f"{self.figure:.2f}{unit}"
        verdict = "" if self.limit is None else f"{self.limit:g}{unit}" + " (missed)" * self.missed
        if self.goal is not None:
            verdict += f"; goal {self.goal:g}{unit}"
        return f"| {self.work} | {self._amount(self.ours)} | {peer} | {ratio} | {verdict} |"

    def _amount(self, value: float) -> str:
        return f"{float(f'{value:.3g}'):g} {self.unit}"
