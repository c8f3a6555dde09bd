"""The commands, by topic. Each is a dataclass of options that calls the library and sums up the result."""
