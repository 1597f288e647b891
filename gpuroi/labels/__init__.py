"""From annotation files and masks to what is tumor, what is not, and what is unknown."""
