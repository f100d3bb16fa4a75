"""The two ways in which a command can fail to reach a verdict."""


class InputError(Exception):
    """Something the user wrote is wrong. Each problem names its place, value and fix. Exit 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class NoVerdict(Exception):
    """We could not find out: an outage, a spent budget, a broken check, a full disk. Exit 3."""


class Problems(list[str]):
    """Collects the InputErrors of several steps, so that the user sees all of them at once."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, InputError):
            self.extend(error.problems)
        return isinstance(error, InputError)

    def raise_if_any(self) -> None:
        """Raises one InputError with every problem, each once."""
        if self:
            raise InputError(*dict.fromkeys(self))
