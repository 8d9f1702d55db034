"""Test folders: finding them, running them, and reporting."""
