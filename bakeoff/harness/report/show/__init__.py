"""Runs as text: who wins where. Importing it loads no pandas."""

FORMATS = ("table", "markdown", "csv", "json")
