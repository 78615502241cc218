"""The regression gate: did a change make any case slower, or wrong? Importing it loads nothing."""

FORMATS = ("table", "markdown", "junit")
