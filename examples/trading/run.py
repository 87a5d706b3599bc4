"""The command's entry. See README.md."""

from trading.cli.app import main

if __name__ == "__main__":
    main()
