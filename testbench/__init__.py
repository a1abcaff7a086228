"""Checking the chip."""
