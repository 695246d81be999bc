"""Builds a query's conditions. Users' text is only ever a parameter."""

from typing import Self

MOST_WORDS = 32


class Conditions:
    def __init__(self) -> None:
        self._clauses: list[str] = []
        self.parameters: list[object] = []

    def add(self, clause: str, value: object) -> Self:
        """Left out if `value` is None. Every `?` in the clause stands for it."""
        if value is not None:
            self._clauses.append(f"({clause})")
            self.parameters += [value] * clause.count("?")
        return self

    def target(self, pattern: str | None) -> Self:
        """HOST/NAME, or a bare NAME or HOST; each may be a glob."""
        return self.add("target GLOB ? OR target GLOB '*/' || ? OR target GLOB ? || '/*'", pattern)

    def words(self, text: str | None, *columns: str) -> Self:
        """Each word is in one of the columns, in either case where it is ASCII."""
        for word in dict.fromkeys((text or "").split()[:MOST_WORDS]):
            self.add(" OR ".join(f"instr(lower({column}), lower(?))" for column in columns), word)
        return self

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"
