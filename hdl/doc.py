"""How a signal, a port or a field says what it means."""

from typing import Any

from amaranth.hdl import Const, Format, Shape, ShapeCastable, ShapeLike, Value

__all__ = ["Doc", "meaning_of", "undocumented"]


class Doc(ShapeCastable):
    """A shape with a `meaning`. It stands wherever the shape would, and changes no hardware.

        count = Signal(Doc(range(8), "beats so far"))
        clear: In(Doc(1, "holds the core in reset"))

    A signal remembers its shape only as a format, so that is where the meaning travels.
    """

    def __init__(self, shape: ShapeLike, meaning: str) -> None:
        self.shape: Any = undocumented(shape)
        self.meaning = meaning
        self._plain = Shape.cast(shape)
        self._is_plain = not isinstance(self.shape, ShapeCastable)

    def as_shape(self) -> Any:
        return self._plain if self._is_plain else self.shape

    def __call__(self, value: Any) -> Any:
        if not self._is_plain:
            return self.shape(value)
        return value.as_signed() if self._plain.signed and not value.shape().signed else value

    def const(self, init: Any) -> Any:
        if self._is_plain:
            return Const(Const.cast(init or 0).value, self._plain)
        return self.shape.const(init)

    def from_bits(self, raw: int) -> Any:
        """An integer also for an `IntEnum`, whose field may hold a value that has no name."""
        is_number = self._is_plain or (isinstance(self.shape, type) and issubclass(self.shape, int))
        return Const(raw, self._plain).value if is_number else self.shape.from_bits(raw)

    def format(self, value: Any, format_spec: str) -> Any:
        if self._is_plain:
            form = Format(f"{{:{format_spec}}}", Value.cast(value))
        else:
            form = self.shape.format(value, format_spec)
        form.meaning = self.meaning
        return form

    def __repr__(self) -> str:
        return repr(self.shape)


def undocumented(shape: Any) -> Any:
    return shape.shape if isinstance(shape, Doc) else shape


def meaning_of(form: Any) -> str:
    """What the format of a signal, or of one of its fields, was declared to mean."""
    return getattr(form, "meaning", "")
