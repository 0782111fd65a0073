"""New rows predicted from the attributes of their tokens."""
