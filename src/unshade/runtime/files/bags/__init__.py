"""Correct the images in ROS 2 bags, with no ROS installed."""
