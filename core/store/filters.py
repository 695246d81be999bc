"""Builds a query's conditions. Users' text is only ever a parameter."""

from typing import Self

MOST_WORDS = 32


def words_of(text: str | None) -> list[str]:
    return list(dict.fromkeys((text or "").split()[:MOST_WORDS]))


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

    def any_like(self, patterns: dict[str, str]) -> Self:
        """One of these columns is LIKE its pattern."""
        self._clauses.append(f"({' OR '.join(f'{column} LIKE ?' for column in patterns)})")
        self.parameters += patterns.values()
        return self

    def target(self, pattern: str | None) -> Self:
        """HOST/NAME, or a bare NAME or HOST; each may be a glob."""
        return self.add("target GLOB ? OR target GLOB '*/' || ? OR target GLOB ? || '/*'", pattern)

    def words(self, text: str | None, *columns: str) -> Self:
        """Each word is in one of the columns, in either case where it is ASCII."""
        for word in words_of(text):
            self.add(" OR ".join(f"instr(lower({column}), lower(?))" for column in columns), word)
        return self

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"
