"""Readers of other frameworks' models."""
