"""`broker user`."""

from broker.cli import switches
from broker.cli.output import command_group

app = command_group("Disable and enable users.")
switches.add_commands(app, "user")
