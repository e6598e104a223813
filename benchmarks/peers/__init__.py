"""Adapters to other tools. Each module imports its tool, so a missing one costs only its own column."""
