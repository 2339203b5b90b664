"""The ways in which compiling can stop."""


class Unsupported(Exception):
    """The function holds something that the kernel cannot compile."""

    def __init__(self, what: str, where: str | None = None) -> None:
        super().__init__(what)
        self.what, self.where = what, where

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"the kernel cannot compile {self.what}{place}"


class Overwritten(Exception):
    """A table's old contents are still needed after it has been changed in place."""
