"""The command's entry. See README.md."""

import sys

if __name__ == "__main__":
    try:
        from trading.cli.app import main

        main()
    except ModuleNotFoundError as error:
        install = 'pip install ".[cu12]" -r examples/trading/requirements.txt'
        sys.exit(f"{error}. In cukiln's clone, run: {install}")
