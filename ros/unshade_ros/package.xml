<?xml version="1.0"?>
<package format="3">
  <name>unshade_ros</name>
  <version>0.8.0</version>
  <description>Runs Unshade's node, which removes shadows from a camera's images. Install Unshade itself with pip.</description>
  <!-- The format requires an address. The project has none, so this one is in a reserved domain. -->
  <maintainer email="noreply@unshade.invalid">The Unshade project</maintainer>
  <license>Unspecified; see Unshade's NOTICE</license>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
