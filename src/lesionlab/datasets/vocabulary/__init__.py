"""Normalization of diagnoses, body sites, age and sex."""
