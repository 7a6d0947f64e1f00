"""Tables, queue, outbox and files. All SQL is here."""
