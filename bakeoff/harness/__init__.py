"""The stages of the flow. Nothing in here knows an op or a kernel by name."""
