"""Judging another implementation's results."""
