"""`unshade remove`: convert images, videos and directories of them."""
