"""The queue: one table of jobs in SQLite or PostgreSQL, changed by one statement at a time."""
