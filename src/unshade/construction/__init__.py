"""`unshade construct`: the agentic workflow that generates shadow-free targets for images with masks."""
