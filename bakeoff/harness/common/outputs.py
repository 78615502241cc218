"""An output replaces an earlier one of its kind, but never anything that a person has written.

An output ends in a comment that seals it: a checksum of the text above. A file with no valid seal is someone's work.
"""

import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bakeoff.harness.common.errors import InvalidArgument, located
from bakeoff.harness.common.files import write_whole

_COMMENTS = {"#": "# {}\n", "//": "// {}\n", "<!--": "<!-- {} -->\n"}
# No output is as large, and such a file is not read.
_MOST_BYTES = 2**29
_ADVICE = "delete it, or give another name"


def checksum(text: str) -> str:
    """White space does not count, so neither do the line ends of another system."""
    return hashlib.sha256("".join(text.split()).encode(errors="surrogateescape")).hexdigest()[:16]


@dataclass(frozen=True)
class OutputKind:
    """`is_unedited` recognises the text of a format that has no comments to seal it with.

    `addition` is a pattern for what a person may add below the seal, which is kept when the rest is replaced.
    """

    name: str
    is_unedited: Callable[[str], bool] = lambda text: False
    addition: str = r"\s*"

    def sealed(self, text: str, comment: str) -> str:
        return text + _COMMENTS[comment].format(f"Checksum of {self.name} from bakeoff: {checksum(text)}")

    def require_room(self, path: Path) -> None:
        """For before the work that the output takes."""
        self._addition_in(path)

    def write(self, path: Path, text: str) -> None:
        write_whole(path, text + self._addition_in(path))

    def write_beside(self, path: Path, text: str) -> Path:
        """For a name that bakeoff has chosen. If a person's file has it, a number is added. Returns the path."""
        names = itertools.chain([path], (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2)))
        free = next(name for name in names if not name.exists() or self._is_replaceable(name))
        self.write(free, text)
        return free

    def _is_replaceable(self, path: Path) -> bool:
        try:
            self.require_room(path)
        except InvalidArgument:
            return False
        return True

    def _addition_in(self, path: Path) -> str:
        with located(path):
            text = _existing_text(path)
            if text is not None and (not text.strip() or self.is_unedited(text)):
                return ""
            seal = re.search(rf"^\S+ Checksum of {self.name} from bakeoff: (\w+)(?: -->)?[ \t]*$\n?", text or "", re.M)
            if text is None or seal is None:
                raise InvalidArgument(f"is not {self.name} as this bakeoff writes it, and is left as it is; {_ADVICE}")
            addition = text[seal.end() :]
            if seal[1] != checksum(text[: seal.start()]) or not re.fullmatch(self.addition, addition, re.DOTALL):
                raise InvalidArgument(f"has been edited, and is left as it is; {_ADVICE}")
            return addition if addition.strip() else ""


def _existing_text(path: Path) -> str | None:
    """Empty if there is no file to lose, as for /dev/stdout. None for a file that cannot be an output."""
    try:
        if path.is_dir():
            raise InvalidArgument("is a folder; name a file")
        if not path.is_file():
            return ""
        return path.read_text("utf-8-sig") if path.stat().st_size <= _MOST_BYTES else None
    except UnicodeDecodeError:
        return None
    except OSError as error:
        raise InvalidArgument(f"cannot be read: {error.strerror}") from None


# Comments, and then whole sections. A bare key would come to belong to another case.
RECORDED_SPEC = OutputKind("a recorded spec", addition=r"(?:\s|#[^\n]*+)*+(?:\[.*)?")
RECORDED_PLUGIN = OutputKind("a recorded plugin", addition=r".*")
REPRODUCER = OutputKind("a reproducer")
