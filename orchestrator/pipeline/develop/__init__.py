"""Puts an editable package together from the checkout's files and the built ones."""
