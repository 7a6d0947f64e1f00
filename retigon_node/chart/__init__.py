"""The clinical rules, as pure functions: what is known, what should stand, and what is still to be sent."""
