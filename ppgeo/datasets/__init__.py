"""Reading data: camera footage, CSV tables, labelled driving logs, training shards and a synthetic drive."""
