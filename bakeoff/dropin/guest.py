"""What `bakeoff run` and `bakeoff record` do inside the script's own process."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from bakeoff.dropin import routing
from bakeoff.dropin.choice import use_table
from bakeoff.harness.common import InvalidArgument, Style
from bakeoff.harness.common.errors import warning_listeners
from bakeoff.harness.ops.plugins import load_plugins

_EXIT_BAD_INPUT = 2


class Guest:
    """`request` is JSON, with the script's `folder`, `plugins`, `tables`, and where to put the `record`, if any."""

    def __init__(self, request: str) -> None:
        asked = json.loads(request)
        self._record = asked["record"]
        warning_listeners.append(lambda warning: _say(f"bakeoff: {type(warning).__name__}: {warning}"))
        try:
            if asked["plugins"] or self._record:
                _load(asked["plugins"], asked["folder"])
            use_table(*asked["tables"])
        except InvalidArgument as error:
            _say(f"error: {error}")
            os._exit(_EXIT_BAD_INPUT)  # Python would print an exception from here, and run the script all the same
        if self._record:
            from bakeoff.dropin.recording import Recorder

            self._recorder = Recorder()
            self._recorder.start()
        else:
            routing.route_the_process()

    def finish(self) -> None:
        if self._record:
            Path(self._record).write_text(json.dumps(self._recorder.finish()))
            return
        for line in routing.summary() or ["the program made no call that can be routed"]:
            _say(f"bakeoff: {line}")


def _load(plugins: list[str], folder: str) -> None:
    """A plugin can import the modules beside the script, whose folder Python has not yet put on the path."""
    sys.path.insert(0, folder)
    try:
        load_plugins(plugins)
    finally:
        sys.path.remove(folder)


def _say(line: str) -> None:
    """Not through `sys.stderr`, which the script may have replaced."""
    with suppress(OSError):
        os.write(2, f"{Style().text(line)}\n".encode(errors="backslashreplace"))
