"""One measurement, and how it is printed."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: float
    unit: str  # ms, s, MB, or % for a share of one core
    peer: str = ""
    theirs: float | None = None
    limit: float | None = None  # on the ratio where there is a peer, else on `ours`

    @property
    def figure(self) -> float:
        return self.ours / self.theirs if self.theirs else self.ours

    def __str__(self) -> str:
        unit = "×" if self.theirs else f" {self.unit}"  # noqa: RUF001
        peer = f"{self.peer}: {self.theirs:.3g} {self.unit}" if self.theirs else ""
        ratio = f"{self.figure:.2f}{unit}" if self.theirs else ""
        verdict = ""
        if self.limit is not None:
            verdict = f"{self.limit:g}{unit}" + ("" if self.figure <= self.limit else " (missed)")
        return f"| {self.work} | {self.ours:.3g} {self.unit} | {peer} | {ratio} | {verdict} |"


HEADING = "| work | runwatch | peer | ratio | at most |\n| --- | --- | --- | --- | --- |"
