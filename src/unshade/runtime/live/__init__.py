"""Live video: GStreamer pipelines, the GStreamer element and the ROS 2 node. Each drives a `Stream`."""
