"""The command-line interface.

Each command imports its stage inside its callback, so that `--help` loads no numerical library
and no command loads another's dependencies.
"""
