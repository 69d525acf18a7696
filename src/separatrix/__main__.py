from separatrix.cli.main import run

run()
