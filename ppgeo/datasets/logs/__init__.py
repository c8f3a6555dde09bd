"""Labelled drives in other people's formats, behind one type."""
