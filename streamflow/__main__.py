"""Entry point of ``python -m streamflow``."""

from streamflow.cli import main

main(prog_name="streamflow")
