"""Install the checkout with an extra (`install EXTRA`), or write constraints.txt (`pin [UV OPTION...]`).

`lowest FOLDER` makes another environment, with the lowest version that pyproject.toml allows of each dependency.
It runs in the virtual environment before anything is installed, so it uses the standard library only.
"""

import ast
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

CONSTRAINTS = Path("constraints.txt")
PIP = [sys.executable, "-m", "pip"]
UV = [sys.executable, "-m", "uv"]
UV_REQUIREMENT = "uv>=0.13,<0.14"

# uv is many times quicker than pip, but reads none of its configuration.
UV_NAMES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
}
SEPARATORS = {"extra-index-url": " ", "trusted-host": " ", "find-links": ","}


def pip_options() -> dict[str, str]:
    listed = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True, check=True).stdout
    pairs = [line.split("=", 1) for line in listed.splitlines() if "=" in line]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in pairs
        if key.startswith(section)
    }


def run_uv(*arguments: str) -> bool:
    options = pip_options()
    if "no-index" in options:
        return False
    if not find_spec("uv") and subprocess.call([*PIP, "install", "--quiet", UV_REQUIREMENT]):
        return False
    inherited = {"UV_SYSTEM_CERTS": "1"}
    for name, value in options.items():
        if name in UV_NAMES:
            inherited[UV_NAMES[name]] = SEPARATORS[name].join(value.split()) if name in SEPARATORS else value
    return subprocess.call([*UV, *arguments], env={**inherited, **os.environ}) == 0


def install(extra: str) -> bool:
    print(f"Installing Forebay with its `{extra}` extra in .venv", file=sys.stderr)
    wanted = ["--constraint", "constraints.txt", "--editable", f".[{extra}]"]
    if run_uv("pip", "install", "--quiet", "--python", sys.executable, *wanted):
        return True
    print("uv could not do it; trying pip", file=sys.stderr)
    return subprocess.call([*PIP, "install", *wanted]) == 0


def lowest(folder: str) -> bool:
    add = ("pip", "install", "--quiet", "--python", f"{folder}/bin/python")
    return (
        run_uv("venv", "--quiet", "--clear", "--python", sys.executable, folder)
        and run_uv(*add, "--resolution=lowest-direct", "--only-binary=:all:", "--editable", ".[gateway,otel,documents]")
        and run_uv(*add, "pytest", "pytest-timeout", "hypothesis", "jsonschema", "openai", "anthropic")
    )


def pin(*options: str) -> bool:
    is_pinned = run_uv(
        *("pip", "compile", "pyproject.toml", "--extra=dev", "--extra=bench", "--output-file=constraints.txt"),
        *("--universal", "--python-version=3.11", "--no-annotate", "--no-emit-package=forebay", "--quiet"),
        "--custom-compile-command=make constraints",
        *options,
    )
    # An install gets this version of tokenizers, unless the `reader` extra's transformers needs an older one.
    CONSTRAINTS.write_text(CONSTRAINTS.read_text().replace("\ntokenizers==", "\ntokenizers<="))
    return is_pinned


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", extra]:
            sys.exit(not install(extra))
        case ["lowest", folder]:
            sys.exit(not lowest(folder))
        case ["pin", *options]:
            sys.exit(not pin(*options))
        case _:
            sys.exit(__doc__)
