"""Basics that every part shares: errors, files, formats, options, progress and hardware."""
