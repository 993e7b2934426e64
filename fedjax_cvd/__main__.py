from fedjax_cvd.cli.main import main

main()
