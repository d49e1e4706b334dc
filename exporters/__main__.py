from exporters.cli.commands import main

main(prog_name="trainer-replay")
