"""`python -m unshade`."""

from unshade.cli.app import main

main()
