"""Workers on the nodes of a Ray cluster. The planning and the writing stay with the command."""
