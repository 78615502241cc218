"""The worker's side: the fork server, and the jobs that a worker does."""
