"""The program with all its commands, in the order that its help lists them."""

from importlib import import_module

from demur.cli.registry import app as app

for _group in ("modelling", "serving", "judging", "choosing"):
    import_module(f"demur.cli.commands.{_group}")
