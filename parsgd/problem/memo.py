"""Answers that take long to find, kept beside what they are about."""

from collections.abc import Callable
from typing import Any, TypeVar

Found = TypeVar("Found")


class Memo:
    """It is empty again in a copy, and in another process."""

    def __init__(self) -> None:
        self._answers: dict[object, tuple[object, Any]] = {}

    def __reduce__(self) -> Any:
        return Memo, ()

    def __contains__(self, question: object) -> bool:
        return question in self._answers

    def answer(self, question: object, find: Callable[[], Found], case: object = None) -> Found:
        """Only the latest `case` of a question is kept, since its answer may be large."""
        if question not in self._answers or self._answers[question][0] != case:
            self._answers.pop(question, None)
            self._answers[question] = case, find()
        return self._answers[question][1]

    def replace(self, question: object, answer: Any, case: object = None) -> None:
        self._answers[question] = case, answer
