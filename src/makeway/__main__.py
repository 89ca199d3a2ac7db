from makeway.cli.main import main

main()
