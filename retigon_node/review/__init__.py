"""The rules of the review worklist."""
