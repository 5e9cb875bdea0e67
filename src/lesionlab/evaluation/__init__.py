"""Classification metrics and their confidence intervals, computed on arrays."""
