"""The tissue mask and TMA cores."""
