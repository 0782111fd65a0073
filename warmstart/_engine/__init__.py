"""Steps, the strategies that carry them out within a budget, and the writing of layouts."""
