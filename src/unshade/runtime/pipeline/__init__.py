"""What happens to a frame: downsampling, the network, the temporal filter and guided upsampling."""
