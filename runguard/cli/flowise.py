"""`runguard flowise`: puts the RunGuard Circuit Breaker node into a Flowise installation."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Set up the Flowise integration.", no_args_is_help=True)

_CREDENTIAL = "RunGuardApi.credential.js"

# Nearest to Flowise first, which is the order in which Node resolves the package.
_COMPONENT_FOLDERS = (
    "node_modules/flowise/node_modules/flowise-components",
    "flowise/node_modules/flowise-components",
    "node_modules/flowise-components",
    "flowise-components",
    "packages/components",
    "../flowise-components",
    ".",
)


def _shipped_files() -> Path:
    package = Path(__file__).resolve().parent.parent
    in_wheel = package / "_flowise"
    return in_wheel if in_wheel.is_dir() else package.parent / "deploy" / "flowise"


def _find_dist(directory: Path) -> Path:
    for folder in _COMPONENT_FOLDERS:
        dist = (directory / folder / "dist").resolve()
        if (dist / "nodes").is_dir() and (dist / "credentials").is_dir():
            if not (dist / "src" / "httpSecurity.js").is_file():
                raise typer.BadParameter("this Flowise is too old for the node. Upgrade it to 3.1.4.")
            return dist
    raise typer.BadParameter(
        f"found no Flowise in {directory}. Give the folder where you ran `npm install flowise`, "
        "the output of `npm root -g`, or a built checkout of Flowise."
    )


@app.command()
def install(
    directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIR",
            help="Where Flowise is installed: its npm project, `npm root -g`, or a built checkout.",
        ),
    ],
) -> None:
    """Copy the RunGuard Circuit Breaker node and its credential into Flowise. Run it again to upgrade."""
    source, dist = _shipped_files(), _find_dist(directory)
    node = dist / "nodes" / "chatmodels" / "RunGuard"
    try:
        # Flowise loads every file in the folder, so none from an earlier version may stay.
        if node.exists():
            shutil.rmtree(node)
        shutil.copytree(source / "node", node)
        shutil.copy(source / _CREDENTIAL, dist / "credentials")
    except OSError as error:
        typer.echo(f"Cannot write to {dist}: {error}. Run this as the user who installed Flowise.", err=True)
        raise typer.Exit(1) from error
    typer.echo(
        f"Installed the node in {node}\n"
        'Restart Flowise, then find "RunGuard Circuit Breaker" under Chat Models.\n'
        f"Flows to import are in {source / 'flows'}\n"
        "\n"
        "Flowise blocks local and private addresses. For a RunGuard on this machine, start Flowise with\n"
        "\n"
        "  HTTP_SECURITY_CHECK=false\n"
        "  HTTP_DENY_LIST=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,169.254.0.0/16,fc00::/7,fe80::/10\n"
        "\n"
        "On a private network, put 0.0.0.0,127.0.0.0/8,::1 in place of RunGuard's range.\n"
        "Otherwise your agents run unguarded. Send a message in the test chat to check."
    )
