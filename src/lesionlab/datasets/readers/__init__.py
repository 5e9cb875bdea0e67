"""Reading directories and tables into a `Dataset`."""
