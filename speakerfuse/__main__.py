from speakerfuse.cli.main import main

main()
