from upreel.cli import main

main()
