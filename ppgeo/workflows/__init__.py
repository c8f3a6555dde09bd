"""Library calls that join several parts: one for each command that no single part owns."""
