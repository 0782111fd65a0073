from warmstart_api._cli import main

main(prog_name="warmstart-api")
