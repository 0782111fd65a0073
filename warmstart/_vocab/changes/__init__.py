"""What a job says of tokens besides matching them: renames, resets, and ids that stay."""
