"""From a run to a dispatch table, and from a table to a choice. Importing it loads nothing."""
