"""`bakeoff check`: verdicts on the solutions of problems that come in another harness's format."""
