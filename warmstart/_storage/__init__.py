"""Where bytes live: ranges to read and transactions to write, on disk or in an object store."""
