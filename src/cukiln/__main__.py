from cukiln.cli.app import main

main()
