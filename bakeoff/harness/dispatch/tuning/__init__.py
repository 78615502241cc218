"""Chooses what to measure for a dispatch table, within a time budget."""
