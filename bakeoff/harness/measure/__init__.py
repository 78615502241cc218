"""What a worker does with a variant's call: it checks it, and times it."""
