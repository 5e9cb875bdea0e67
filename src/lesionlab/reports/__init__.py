"""HTML reports, plots and model cards, rendered from stored results."""
