"""The routes, fields, metrics, commands and flags that RunGuard offers, as lists of names by place.

Run as a program, it prints the commands of the `runguard` that is on its path.
"""

import json
import re

import typer.main

from runguard.cli import app


def http_names(http):
    """For example {"POST /api/guard query": ["always_200"], "POST /api/guard body": ["usage.cost_usd", …]}."""
    schema = http.get("/openapi.json").raise_for_status().json()
    models = schema["components"]["schemas"]
    names = {}
    for route, operation in _operations(schema):
        names[route] = [str(status) for status in operation["responses"] if int(status) < 300]
        for parameter in operation.get("parameters", []):
            names.setdefault(f"{route} {parameter['in']}", []).append(parameter["name"])
        if body := _fields(_json_schema(operation.get("requestBody", {})), models):
            names[f"{route} body"] = sorted(body)
        answers = [_json_schema(answer) for answer in operation["responses"].values()]
        successes = [answer for answer in answers if not answer.get("$ref", "").endswith("/Error")]
        if answer := _fields({"anyOf": successes}, models):
            names[f"{route} answer"] = sorted(answer)
    names["error answer"] = sorted(_fields(models["Error"], models))
    return names


def required_inputs(http):
    """The parameters and top-level body fields that each route cannot do without."""
    schema = http.get("/openapi.json").raise_for_status().json()
    required = {}
    for route, operation in _operations(schema):
        body = _resolved(_json_schema(operation.get("requestBody", {})), schema["components"]["schemas"])
        parameters = [
            parameter["name"] for parameter in operation.get("parameters", []) if parameter.get("required")
        ]
        required[route] = parameters + body.get("required", [])
    return required


def metric_names(http):
    types = re.findall(r"^# TYPE (runguard_\w+)", http.get("/metrics").raise_for_status().text, re.MULTILINE)
    return {"GET /metrics": sorted(name for name in types if not name.endswith("_created"))}


def command_names(command=None, line="runguard"):
    """For example {"runguard keys revoke": ["argument 1"], "runguard serve": ["--host", …]}."""
    command = command or typer.main.get_command(app)
    options = [option for option in command.params if option.param_type_name == "option"]
    names = {line: [f"argument {n + 1}" for n in range(len(command.params) - len(options))]}
    for option in options:
        names[line] += [
            *option.opts,
            *option.secondary_opts,
            *([f"${option.envvar}"] if option.envvar else []),
        ]
    for name, subcommand in getattr(command, "commands", {}).items():
        names |= command_names(subcommand, f"{line} {name}")
    return names


def _operations(schema):
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", operation


def _json_schema(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _resolved(schema, models):
    return models[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _fields(schema, models):
    """Dotted paths. Lists, maps and unions add no level, so a field may grow from one value to a list."""
    if not isinstance(schema, dict):
        return set()
    schema = _resolved(schema, models)
    paths = set()
    for name, field in schema.get("properties", {}).items():
        paths |= {name, *(f"{name}.{path}" for path in _fields(field, models))}
    alternatives = [part for union in ("anyOf", "oneOf", "allOf") for part in schema.get(union, [])]
    for part in (*alternatives, schema.get("items"), schema.get("additionalProperties")):
        paths |= _fields(part, models)
    return paths


if __name__ == "__main__":
    print(json.dumps(command_names()))
