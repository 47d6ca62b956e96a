"""Captions: choosing one, and tokenizing it."""
