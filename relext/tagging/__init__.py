"""Entities beyond the dictionary: learned names, their links and variants, and the user's annotations."""
