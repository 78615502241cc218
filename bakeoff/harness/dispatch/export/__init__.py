"""A dispatch table as source code or as rules to read. Importing it loads nothing."""

FORMATS = ("python", "cpp", "markdown", "csv")
