"""Repeats the fits behind the profiles and the energy table. Only rows marked for fitting count."""
