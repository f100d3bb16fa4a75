from evalsheet.cli.main import main

main()
