"""The camera's motion: rigid transforms, projection, the networks that predict motion, and odometry."""
