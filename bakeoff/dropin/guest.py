"""What `run`, `record` and `profile` do inside the script's own process."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from bakeoff.dropin import routing
from bakeoff.dropin.choice import use_table
from bakeoff.dropin.programs.swapping import Swap
from bakeoff.harness.common import InvalidArgument, Style, write_whole
from bakeoff.harness.common.errors import warning_listeners
from bakeoff.harness.ops.plugins import load_plugins

_EXIT_BAD_INPUT = 2


class Guest:
    """`request` is JSON, with the script's `folder`, the `plugins`, and the keywords of `Script.run`.

    What the command needs to know afterwards goes to the file `report`.
    """

    def __init__(self, request: str) -> None:
        self._asked = asked = json.loads(request)
        warning_listeners.append(lambda warning: _say(f"{type(warning).__name__}: {warning}"))
        try:
            if asked["plugins"] or "spec" in asked:
                _load(asked["plugins"], asked["folder"])
            use_table(*asked.get("tables", ()))
        except InvalidArgument as error:
            _say(str(error), "error")
            os._exit(_EXIT_BAD_INPUT)  # Python would print an exception from here, and run the script all the same
        if "spec" in asked:
            from bakeoff.dropin.programs.recording import Recorder

            self._recorder = Recorder(Path(asked["spec"]), asked["most_bytes"], asked["functions"], self._report)
            self._recorder.start()
        elif "profile" in asked:
            from bakeoff.dropin.programs.profiling import Profiler

            self._profiler = Profiler()
            self._profiler.start()
        else:
            if "reproducers" in asked:
                from bakeoff.dropin.programs.verifying import Verifier

                Swap.observer = self._verifier = Verifier(
                    Path(asked["reproducers"]), asked["plugins"], self._on_a_wrong_call
                )
            routing.route_the_process()

    def finish(self) -> None:
        if "spec" in self._asked:
            self._recorder.finish()
        elif "profile" in self._asked:
            self._report(self._profiler.finish())
        else:
            verified = self._verifier.summary() if "reproducers" in self._asked else []
            for line in (routing.summary() or ["the program made no call that can be routed"]) + verified:
                _say(line)

    def _on_a_wrong_call(self, line: str) -> None:
        self._report({"is_wrong": True})
        _say(line)

    def _report(self, data: Any) -> None:
        write_whole(Path(self._asked["report"]), json.dumps(data))


def _load(plugins: list[str], folder: str) -> None:
    """A plugin can import the modules beside the script, whose folder Python has not yet put on the path."""
    sys.path.insert(0, folder)
    try:
        load_plugins(plugins)
    finally:
        sys.path.remove(folder)


def _say(line: str, speaker: str = "bakeoff") -> None:
    """Not through `sys.stderr`, which the script may have replaced."""
    with suppress(OSError):
        os.write(2, f"{speaker}: {Style().text(line)}\n".encode(errors="backslashreplace"))
