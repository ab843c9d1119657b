from scalebench.cli.main import main

main()
