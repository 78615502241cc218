"""From the times in a run to a dispatch table. Importing it loads nothing."""
