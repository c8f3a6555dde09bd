"""CSV parsing for files as people and data loggers save them.

`table` splits a file into rows and cells. `header` finds the header and returns a `Sheet`, whose columns are known by
their roles, such as "steering" or "time". `columns` matches headings to roles, `units` reads the units in headings,
and `clock` reads the time column.
"""
