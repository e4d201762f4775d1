from prefspark.cli import main

main()
