"""What people use instead of warmstart. Each runs as a script of its own."""
