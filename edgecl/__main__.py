from edgecl.cli import run

run()
