"""What an administrator needs to know about a node."""
