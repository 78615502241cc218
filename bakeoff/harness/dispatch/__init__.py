"""From a run to a dispatch table, and from a table to the choice for a call."""
