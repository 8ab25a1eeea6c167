<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS sizes its shared memory at twice these buffers, which holds four 1080p RGB frames. Its default, 512 KB,
     is less than one VGA frame. The transports and the discovery range stay as ROS sets them. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <sendSocketBufferSize>12582912</sendSocketBufferSize>
      <listenSocketBufferSize>12582912</listenSocketBufferSize>
    </rtps>
  </participant>
</profiles>
