"""The TypeScript client: its own tests against a real server, its installation, and its docs' snippets."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from runguard.client._version import __version__
from tests.support.backends import ROOT, require_program
from tests.support.upstream import Say, Upstream

CLIENT = ROOT / "clients/typescript"
PACKAGES = CLIENT / "node_modules"

# What the snippets of vercel-ai.md take for granted. Only page 0 always reads the same.
AGENT = """
import { randomUUID } from 'node:crypto'
import { tool } from 'ai'
import { z } from 'zod'

const read = tool({
  inputSchema: z.object({ page: z.number() }),
  execute: async ({ page }) => {
    console.error('tool ran')
    return page ? randomUUID() : 'No such page.'
  },
})
const tools = { read }
const prompt = 'Read the manual.'
"""
DIRECT_MODEL = """
import { createOpenAI } from '@ai-sdk/openai'
const model = createOpenAI({ baseURL: `${process.env.PROVIDER_URL}/v1` })('gpt-4o')
"""
# A slow test machine must not make the snippets' default client fail open.
PATIENT = (
    "const wait = setTimeout; globalThis.setTimeout = (f, ms, ...a) => wait(f, ms === 1000 ? 6e4 : ms, ...a)"
)

TYPES = """
import { RunGuard, Tripped } from 'runguard-client'
import { guarded } from 'runguard-client/ai'

const guard = new RunGuard({ key: 'rg_key' })
const length = guard.tool((text: string, _token?: string) => text.length, { name: 'a', args: (text) => text.trim() })
const same = guard.run().tool(async <T,>(value: T) => value, { name: 'b' })
export const use = async (): Promise<[number, boolean]> => [await length('text'), await same(true)]
// @ts-expect-error
export const wrongArgument = () => length(1)
// @ts-expect-error
export const wrongField = () => guard.run().check({ tool_name: 'a' })
// @ts-expect-error
export const wrongTarget = () => guarded('gpt-4o')
export const halts = (error: unknown): boolean => error instanceof Tripped && error.decision.halt
"""


def run(program, *arguments, cwd, **variables):
    node = Path(require_program("node"))
    env = {name: value for name, value in os.environ.items() if "RUNGUARD" not in name} | variables
    env["PATH"] = f"{node.parent}{os.pathsep}{env['PATH']}"
    command = [require_program(program), *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def tsc(folder, *arguments):
    options = ["--strict", "--target", "es2022", "--module", "nodenext"]
    run("node", PACKAGES / "typescript/bin/tsc", *options, *arguments, cwd=folder)


def snippets(page):
    return re.findall(r"```ts\n(.*?)```", (ROOT / "docs/integrations" / page).read_text(), re.S)


def new_project(folder, packed=False):
    """An app that has installed the client from a fresh clone, with no registry."""
    clone, project = folder / "clone", folder / "project"
    shutil.copytree(CLIENT, clone, ignore=shutil.ignore_patterns("node_modules"))
    project.mkdir()
    (project / "package.json").write_text("{}")
    offline = ["--offline", "--cache", folder / "cache"]
    source = run("npm", "pack", clone, *offline, cwd=project).stdout.split()[-1] if packed else clone
    run("npm", "install", source, "--no-audit", *offline, cwd=project)
    return project


@pytest.fixture(scope="module", autouse=True)
def _development_packages():
    if not (PACKAGES / "ai").exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("clients/typescript/node_modules is not installed")


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """The docs' snippets, type-checked and compiled in an app that has its own copy of the SDK."""
    project = new_project(tmp_path_factory.mktemp("documented"))
    for package in ("ai", "@ai-sdk", "zod", "@types"):
        (project / "node_modules" / package).symlink_to(PACKAGES / package)
    generate, agent, proxy = snippets("vercel-ai.md")
    programs = {
        "client": "".join(snippets("typescript.md")),
        "generate": AGENT + DIRECT_MODEL + generate,
        "agent": AGENT + DIRECT_MODEL + agent,
        "proxy": f"""{AGENT}{proxy}
            import {{ APICallError, generateText, isStepCount }} from 'ai'
            const send = fetch
            globalThis.fetch = (...request) => (console.error('request sent'), send(...request))
            await generateText({{ model: openai('gpt-4o'), tools, prompt, stopWhen: isStepCount(50) }}).catch(
              (error) => console.log(APICallError.isInstance(error) && error.statusCode))""",
    }
    for name, program in programs.items():
        (project / f"{name}.mts").write_text(program)
    (project / "patient.cjs").write_text(PATIENT)
    tsc(project, "--skipLibCheck", *(f"{name}.mts" for name in programs))

    def start(name, app, **variables):
        variables |= {"RUNGUARD_URL": app.url, "RUNGUARD_KEY": app.key, "OPENAI_API_KEY": "sk-test"}
        return run("node", "--require", "./patient.cjs", f"{name}.mjs", cwd=project, **variables)

    return start


@pytest.fixture
def provider():
    with Upstream(lambda request: Say(text="", calls=[("read", {"page": 0})])) as upstream:
        yield upstream


@pytest.mark.parametrize("file", sorted(path.name for path in CLIENT.glob("test/*.test.mjs")))
def test_the_clients_own_tests(app, file):
    run("node", "--test", f"test/{file}", cwd=CLIENT, RUNGUARD_URL=app.url, RUNGUARD_ADMIN_KEY=app.admin_key)


@pytest.mark.parametrize("packed", [False, True], ids=["checkout", "npm pack"])
def test_it_installs_alone_and_loads_and_type_checks_as_esm_and_commonjs(tmp_path, packed):
    project = new_project(tmp_path, packed)
    assert [path.name for path in project.glob("node_modules/[!.]*")] == ["runguard-client"]
    (project / "both.mjs").write_text("""
        import { createRequire } from 'node:module'
        import { ConfigurationError, RunGuard, RunGuardError, Tripped, Unavailable } from 'runguard-client'
        import { guarded } from 'runguard-client/ai'
        const require = createRequire(import.meta.url)
        console.log(require('runguard-client').Tripped === Tripped, require('runguard-client/ai').guarded === guarded)
    """)
    assert run("node", "both.mjs", cwd=project).stdout == "true true\n"
    for name in ("use.mts", "use.cts"):
        (project / name).write_text(TYPES)
    tsc(project, "--lib", "es2022", "use.mts", "use.cts")
    for name in ("use.mjs", "use.cjs"):
        run("node", name, cwd=project)


def test_the_package_is_private_pinned_and_of_the_same_version():
    package = json.loads((CLIENT / "package.json").read_text())
    assert package["private"] and package["version"] == __version__
    assert all(re.fullmatch(r"[\d.]+", version) for version in package["devDependencies"].values())


def test_the_client_page(documented, app):
    assert documented("client", app).stdout.startswith("spiral ")
    assert spent(app, "chat-43") == "0.0038"


@pytest.mark.parametrize("snippet", ["generate", "agent"])
def test_the_adapter_page_stops_a_loop(documented, app, provider, snippet):
    done = documented(snippet, app, PROVIDER_URL=provider.url)
    assert (done.stderr.count("tool ran"), len(provider.requests)) == (3, 6)
    assert done.stdout.strip() == app.trip("another")["user_message"]


@pytest.mark.parametrize("snippet", ["generate", "agent"])
def test_the_adapter_page_passes_40_steps_and_counts_their_cost(documented, app, provider, snippet):
    def read_on(request):
        page, tokens = (
            len(provider.requests),
            {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100},
        )
        return Say(text="", calls=[("read", {"page": page})], **tokens) if page <= 40 else Say(**tokens)

    provider.script = read_on
    done = documented(snippet, app, PROVIDER_URL=provider.url)
    assert (done.stderr.count("tool ran"), done.stdout.strip()) == (40, "Done.")
    assert spent(app, "chat-42") == "0.123"  # 41 calls at $0.003


def test_the_sdk_sends_a_refused_proxy_request_once_under_bad_request(documented, server, provider):
    app = server.new_app(openai_upstream=provider.url, proxy_on_trip="bad_request")
    done = documented("proxy", app)
    assert (done.stdout, len(provider.requests)) == ("400\n", 4)
    assert done.stderr.count("request sent") == 5


def spent(app, session_id):
    return app.guard(session_id, call_count=0).json()["budget"]["spent_usd"]
