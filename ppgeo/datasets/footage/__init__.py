"""Frame decoding. Videos, image sequences and ROS bags are all read through one interface, `Footage`."""
