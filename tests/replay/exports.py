import json

from typer.testing import CliRunner

from runguard.cli import app as cli


def replayed(admin, url, folder, policy=None, as_json=True):
    """What the command says of a downloaded export, by default under its app's policy."""
    download = admin.http.get(url)
    assert download.status_code == 200, download.text
    if policy is None:
        policy = admin.http.get(f"/apps/{download.json()['source']}/policy.json").json()
    (folder / "export.jsonl").write_bytes(download.content)
    arguments = ["replay", str(folder / "export.jsonl"), "--policy", json.dumps(policy)]
    result = CliRunner().invoke(cli, arguments + ["--json"] * as_json, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) if as_json else result.stdout
