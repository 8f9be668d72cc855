"""The `runguard` command. Each command imports the server's parts only when it runs."""

import sys

import typer

from runguard.cli import as_code, demo, erase, flowise, keys, mcp, move, replay, server, stops

app = typer.Typer(
    help="Stops runaway AI agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(server.serve)
app.command()(server.migrate)
app.command()(move.move)
app.add_typer(keys.app, name="keys")
app.command()(as_code.apply)
app.command()(as_code.export)
app.command()(stops.stop)
app.command()(stops.resume)
app.add_typer(erase.app, name="erase")
app.command(context_settings={"allow_interspersed_args": False})(mcp.mcp)
app.command()(replay.replay)
app.command()(demo.demo)
app.add_typer(flowise.app, name="flowise")


def main() -> None:
    try:
        app()
    except Exception as error:
        from runguard.checks import PluginError
        from runguard.db.database import DatabaseUnavailableError
        from runguard.settings import SettingsError

        if isinstance(error, SettingsError | PluginError | DatabaseUnavailableError):
            sys.exit(str(error))
        raise
