"""From a job to a plan, with every check that can be made before the first write."""
