"""Live torch objects as a checkpoint. Their owner has imported torch, so this does not."""
