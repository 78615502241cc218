"""The language of dispatch rules, the facts of a call that a rule can see, and the limits of a variant as a rule."""
