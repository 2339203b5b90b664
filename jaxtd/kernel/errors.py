"""The ways in which compiling can stop."""


class Unsupported(RuntimeError):
    """The function holds something that the kernel cannot compile."""

    def __init__(self, what: str, where: str | None = None) -> None:
        super().__init__(what)
        self.what, self.where = what, where

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"the kernel cannot compile {self.what}{place}"


class Miscompiled(RuntimeError):
    """The compiler has failed, or its code disagrees with JAX."""

    def __str__(self) -> str:
        return (
            f"the kernel cannot be trusted with this program, by a fault in jaxtd: {self.args[0]}"
        )


class Overwritten(Exception):
    """The old contents of these buffers are needed after they have been changed in place."""
