"""How each known agent is pointed at the proxy for one run, without a change to its own configuration.

An agent's key must go where it would have gone. So each function finds the base URLs that the agent is set up with,
and gives each of them a path of its own on the proxy.
"""

import json
import subprocess
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forebay.core.formats import Json, member
from forebay.proxy.upstream import Upstream
from forebay.schemas.errors import SetupError

_ANTHROPIC, _OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_CLAUDE_URL, _OPENAI_URL = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"
_ASKING_SECONDS = 60


@dataclass
class Launch:
    """An agent's command and environment, and the upstreams behind the URLs in them. `folder` lasts for the run."""

    command: list[str]
    environment: dict[str, str]
    proxy_url: str
    # From `--upstream`. It takes the place of the providers' own addresses.
    upstream: str | None
    folder: Path
    upstreams: list[Upstream] = field(default_factory=list)

    def through_proxy(self, base_url: str) -> str:
        self.upstreams.append(upstream := Upstream(base_url, f"/upstream-{len(self.upstreams) + 1}"))
        return self.proxy_url + upstream.mount

    def in_place_of(self, default: str) -> str | None:
        """`--upstream`, without a `/v1` that the clients of this default address add themselves."""
        return (
            self.upstream.rstrip("/").removesuffix("/v1") if self.upstream and default == _ANTHROPIC else self.upstream
        )

    def redirect(self, variable: str, default: str) -> None:
        base_url = self.in_place_of(default) or self.environment.get(variable) or default
        self.environment[variable] = self.through_proxy(base_url)

    def home(self, variable: str, name: str) -> Path:
        return Path(self.environment.get(variable) or Path.home() / name)

    def ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run one of the agent's own commands that only report."""
        command = [self.command[0], *arguments]
        try:
            return subprocess.run(
                command, env=self.environment, input="", capture_output=True, text=True, timeout=_ASKING_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"`{' '.join(command)}` did not finish within {_ASKING_SECONDS} s") from None

    def take_option(self, *names: str) -> list[str]:
        """Remove an option from the command, and give each of its values."""
        values, kept, rest = [], self.command[:1], iter(self.command[1:])
        for word in rest:
            name, equals, value = word.partition("=")
            if word == "--":
                kept += [word, *rest]
            elif name in names:
                values.append(value if equals else next(rest, ""))
            else:
                kept.append(word)
        self.command = kept
        return values


def point_at_proxy(launch: Launch) -> None:
    _AGENTS.get(Path(launch.command[0]).stem.lower(), _any_program)(launch)
    # A company's proxy cannot reach this machine's loopback address.
    exempt = launch.environment.get("no_proxy") or launch.environment.get("NO_PROXY")
    if exempt != "*":
        launch.environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [exempt, "127.0.0.1"])))


def _any_program(launch: Launch) -> None:
    launch.redirect(_CLAUDE_URL, _ANTHROPIC)
    # LiteLLM and Aider read the older name.
    launch.redirect(_OPENAI_URL, launch.environment.get("OPENAI_API_BASE") or _OPENAI)
    launch.environment["OPENAI_API_BASE"] = launch.environment[_OPENAI_URL]


def _claude(launch: Launch) -> None:
    """Its settings files outrank the environment, and `--settings` outranks them."""
    settings = _settings(["{}", *launch.take_option("--settings")][-1])
    own_folder = launch.home("CLAUDE_CONFIG_DIR", ".claude")
    for path in (Path(".claude", name) for name in ("settings.json", "settings.local.json")):
        is_the_projects = path.parent.resolve() != own_folder.resolve()
        # Claude Code asks before it trusts a project. Following this URL would send it the key before that question.
        if is_the_projects and not launch.upstream and _CLAUDE_URL in member(_read(path, json.loads), "env"):
            raise SetupError(f"{path} sets {_CLAUDE_URL}; if you trust that address, give it as --upstream")
    configured = launch.environment | member(_read(own_folder / "settings.json", json.loads), "env")
    configured |= member(settings, "env")
    base_url = launch.in_place_of(_ANTHROPIC) or str(configured.get(_CLAUDE_URL) or _ANTHROPIC)
    changes = {_CLAUDE_URL: launch.through_proxy(base_url)}
    if base_url.rstrip("/") == _ANTHROPIC and "ENABLE_TOOL_SEARCH" not in configured:
        changes["ENABLE_TOOL_SEARCH"] = "true"  # Behind any other address, it would load every tool into each request.
    launch.environment |= changes
    # A file, because the user's own settings may hold a key, and anybody can read a command line.
    (file := launch.folder / "settings.json").write_text(
        json.dumps({**settings, "env": member(settings, "env") | changes})
    )
    launch.command[1:1] = ["--settings", str(file)]


def _codex(launch: Launch) -> None:
    """It ignores `OPENAI_BASE_URL`. A `-c` after a subcommand hides those before it, so all are moved to the front."""
    overrides, profiles = launch.take_option("-c", "--config"), replace(launch).take_option("-p", "--profile")
    home = launch.home("CODEX_HOME", ".codex")
    files = [Path("/etc/codex/config.toml"), home / "config.toml", *(home / f"{name}.config.toml" for name in profiles)]
    layers = [*(_read(path, tomllib.loads) for path in files), *map(_override, overrides)]
    urls = {key: url for layer in layers for key, url in _codex_urls(layer).items()}
    if launch.upstream or "openai_base_url" not in urls:
        urls["openai_base_url"] = launch.upstream or _codex_default(launch)
    overrides += [f"{key}={json.dumps(launch.through_proxy(url))}" for key, url in urls.items()]
    launch.command[1:1] = [word for override in overrides for word in ("-c", override)]


def _codex_urls(config: Json) -> dict[str, str]:
    providers = member(config, "model_providers")
    urls = {f"model_providers.{name}.base_url": member(providers, name).get("base_url") for name in providers}
    return {key: str(url) for key, url in {**urls, "openai_base_url": config.get("openai_base_url")}.items() if url}


def _codex_default(launch: Launch) -> str:
    """A ChatGPT plan is served at another address than an API key."""
    if launch.environment.get("CODEX_API_KEY"):
        return _OPENAI
    status = launch.ask("login", "status")
    said = status.stdout + status.stderr
    return _CHATGPT if "using ChatGPT" in said or "access token" in said else _OPENAI


def _override(text: str) -> Json:
    """Read one of Codex's `key=value`, whose value is TOML or else plain text."""
    key, _, value = text.partition("=")
    for spelling in (value, json.dumps(value)):
        try:
            return tomllib.loads(f"{key}={spelling}")
        except tomllib.TOMLDecodeError:
            continue
    return {}


def _opencode(launch: Launch) -> None:
    """Inline configuration outranks its files. A provider with no URL in those reads one from the environment."""
    shown = launch.ask("debug", "config")
    providers = member(_parsed(shown.stdout, json.loads, "the output of `opencode debug config`"), "provider")
    inline = _parsed(launch.environment.get("OPENCODE_CONFIG_CONTENT") or "{}", json.loads, "OPENCODE_CONFIG_CONTENT")
    for name in providers:
        url = str(member(member(providers, name), "options").get("baseURL"))
        if url.startswith("http") and "${" not in url:
            url = launch.upstream if launch.upstream and name in ("anthropic", "openai") else url
            options = inline.setdefault("provider", {}).setdefault(name, {}).setdefault("options", {})
            options["baseURL"] = launch.through_proxy(url)
    launch.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(inline)
    launch.redirect(_CLAUDE_URL, f"{_ANTHROPIC}/v1")
    launch.redirect(_OPENAI_URL, _OPENAI)


def _settings(given: str) -> Json:
    text = given if given.lstrip().startswith("{") else Path(given).read_text("utf-8-sig")
    return _parsed(text, json.loads, "--settings")


def _read(path: Path, parse: Callable[[str], Any]) -> Json:
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    return _parsed(text, parse, str(path)) if text.strip() else {}


def _parsed(text: str, parse: Callable[[str], Any], name: str) -> Json:
    try:
        if isinstance(data := parse(text), dict):
            return data
    except ValueError as error:
        raise SetupError(f"{name} cannot be read, so the agent's base URL is unknown: {error}") from None
    raise SetupError(f"{name} is not an object, so the agent's base URL is unknown")


_AGENTS: Mapping[str, Callable[[Launch], None]] = {"claude": _claude, "codex": _codex, "opencode": _opencode}
