"""Describes a C struct that a kernel takes by value."""

from __future__ import annotations

import re
import struct
from operator import itemgetter
from typing import Any

from bakeoff.harness.launch.plans.buffers import Address

_POINTER = "pointer"
_CODES = {
    _POINTER: "Q",
    "bool": "?",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    **{f"int{8 * struct.calcsize(code)}": code for code in "bhiq"},
    **{f"uint{8 * struct.calcsize(code)}": code for code in "BHIQ"},
}
_TYPE = re.compile(r"(\w+)(?:\[([1-9][0-9]*)\])?")


class Packed(bytes):
    """A struct's bytes. `pointers` has the position and the tensor or buffer of each pointer that is not null."""

    pointers: list[tuple[int, Any]]


class Struct:
    """Its members, in order, laid out as a C compiler does. Calling it with their values gives a kernel's argument.

    A type is "pointer", the name of a dtype, an array of numbers such as "int64[4]", or another `Struct`.

        SPAN = Struct(data="pointer", length="uint32")
        module.launch("kernel", grid, block, SPAN(data=x, length=x.numel()))
    """

    def __init__(self, **members: str | Struct) -> None:
        if not members:
            raise TypeError("a Struct needs a member")
        self.offsets: dict[str, int] = {}
        self.alignment, layout = 1, "<"
        # By their places among the members, and the last first, since an array's values are spliced in.
        self._not_numbers: list[tuple[int, str | Struct | int, int]] = []
        for at, (name, member) in enumerate(members.items()):
            code, alignment, form = _layout_of(name, member)
            layout += "x" * (-struct.calcsize(layout) % alignment)
            self.offsets[name], self.alignment = struct.calcsize(layout), max(self.alignment, alignment)
            layout += code
            if form is not None:
                self._not_numbers.insert(0, (at, form, self.offsets[name]))
        self._struct = struct.Struct(layout + "x" * (-struct.calcsize(layout) % self.alignment))
        self.size = self._struct.size
        self._in_order = itemgetter(*members, next(iter(members)))  # one more, so that it always gives a tuple

    def __call__(self, /, **members: Any) -> Packed:
        if members.keys() != self.offsets.keys():
            raise TypeError(f"this struct has the members {', '.join(self.offsets)}, not {', '.join(members)}")
        *values, _ = self._in_order(members)
        pointers = []
        for at, form, offset in self._not_numbers:
            value = values[at]
            if form is _POINTER:
                values[at] = 0 if value is None else value.offset if isinstance(value, Address) else value.data_ptr()
                if value is not None:
                    pointers.append((offset, value))
            elif len(value) != (form if isinstance(form, int) else form.size):  # type: ignore[union-attr]
                raise TypeError(f"the value of {list(self.offsets)[at]} does not have that member's size")
            elif isinstance(form, int):
                values[at : at + 1] = value
            else:
                pointers += [(offset + position, target) for position, target in getattr(value, "pointers", ())]
        try:
            packed = Packed(self._struct.pack(*values))
        except (struct.error, OverflowError) as error:
            numbers = ", ".join(f"{name}={value}" for name, value in members.items() if isinstance(value, int | float))
            raise TypeError(f"a value does not fit its member, among {numbers}: {error}") from None
        packed.pointers = pointers
        return packed


def _layout_of(name: str, member: str | Struct) -> tuple[str, int, str | Struct | int | None]:
    """A member's code for the `struct` module, its alignment, and its form: None for a number, an array's length."""
    if isinstance(member, Struct):
        return f"{member.size}s", member.alignment, member
    found = _TYPE.fullmatch(str(member))
    if not found or found[1] not in _CODES or (found[1] == _POINTER and found[2]):
        raise TypeError(f"{name}: {member!r} is not a Struct, one of {', '.join(_CODES)}, or an array of numbers")
    code = _CODES[found[1]]
    form = int(found[2]) if found[2] else _POINTER if found[1] == _POINTER else None
    return (found[2] or "") + code, struct.calcsize(code), form
