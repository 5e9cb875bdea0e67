"""Fitting networks and heads within a time limit."""
