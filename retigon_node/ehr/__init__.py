"""A visit as a message to an electronic health record."""
