"""A case for a side whose declaration of the op is not the one that the spec was read with."""

from bakeoff.harness.ops import Case, Signature


def as_declared(case: Case, own: Signature | None, other: Signature | None) -> Case:
    """The same call under `own`, or InvalidArgument if it has none.

    An argument that only `other` declares is dropped where it has its default, so adding one breaks no comparison.
    """
    if own is None or other is None or own == other:
        return case
    defaults = {name: default for name, default in other.defaults.items() if name not in own.keys}
    return own.case({key: value for key, value in case.to_data().items() if (key, value) not in defaults.items()})
