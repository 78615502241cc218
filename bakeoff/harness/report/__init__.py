"""Runs for people: as text, as figures and as one HTML page."""
