"""What a call of a variant is made of, and what bounds it."""
