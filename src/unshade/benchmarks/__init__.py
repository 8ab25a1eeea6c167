"""Speed benchmarks: `unshade bench`, and the scripts for the GPU, live video, ROS 2 and the demo clip."""
