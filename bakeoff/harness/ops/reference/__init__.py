"""What follows from running an op's reference: its outputs, its oracle and its cost."""
