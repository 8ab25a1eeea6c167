"""The `unshade` command. Each file is one command, and imports what it needs only when it runs."""
