"""One module for each format of driving log. docs/extending/log-format.md says how to add one."""

from ppgeo.datasets.logs.formats import airsim, donkey, file_names, nuway, openbot, ros, tabular, wheels

FORMATS = [
    donkey,
    nuway,
    openbot,
    airsim,
    file_names,
    wheels,
    tabular,
    ros,
]
"""Each has a function `find(search)`. An earlier format claims its files first, so special ones precede `tabular`."""
