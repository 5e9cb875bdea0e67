"""Data leakage and data quality checks."""
