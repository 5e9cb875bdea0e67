"""Threads, Ray, the cache, progress reporting and atomic output."""
