"""``python -m diversa``."""

from diversa.cli import main

if __name__ == "__main__":
    main()
