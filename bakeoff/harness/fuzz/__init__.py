"""The fuzzer: it looks for wrong answers, crashes and speed cliffs, and shrinks what it finds."""
