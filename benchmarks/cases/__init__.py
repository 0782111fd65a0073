"""What is measured, and the target that each figure is held to."""
