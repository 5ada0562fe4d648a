"""What the compose file and the image must hold. No container is run."""

import re
import tomllib
from pathlib import Path

import yaml

from forebay.stack.members import MAX_MESSAGE_BYTES
from forebay.stack.programs import KAFKA_VERSION
from forebay.streams.settings import Settings

CHECKOUT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]


def test_ports_are_published_on_loopback_only() -> None:
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_every_service_has_a_health_check_and_a_named_volume() -> None:
    for service in SERVICES.values():
        assert service["healthcheck"]["test"]
        assert service["volumes"][0].split(":")[0] in COMPOSE["volumes"]


def test_nothing_keeps_workers_from_scaling() -> None:
    assert not {"ports", "container_name"} & SERVICES["worker"].keys()


def test_the_servers_match_those_that_the_tests_run() -> None:
    kafka = SERVICES["kafka"]
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert kafka["environment"]["KAFKA_MESSAGE_MAX_BYTES"] == MAX_MESSAGE_BYTES >= 34 << 20
    assert kafka["environment"]["KAFKA_AUTO_CREATE_TOPICS_ENABLE"] == "false"
    assert kafka["volumes"] == [f"kafka:{kafka['environment']['KAFKA_LOG_DIRS']}"]
    assert "noeviction" in SERVICES["redis"]["command"]


def test_workers_are_given_real_settings_and_an_advertised_listener() -> None:
    environment = SERVICES["worker"]["environment"]
    assert {name.removeprefix("FOREBAY_").lower() for name in environment} <= Settings.model_fields.keys()
    assert environment["FOREBAY_KAFKA_SERVERS"] in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_gateways_token_has_no_default() -> None:
    gateway = SERVICES["gateway"]
    assert gateway["configs"][0]["target"] in gateway["command"]
    [token] = tomllib.loads((CHECKOUT / COMPOSE["configs"]["tokens"]["file"]).read_text())["token"]
    assert "token" not in token
    assert gateway["environment"][token["token_env"]].startswith(f"${{{token['token_env']}:?")


def test_the_image_does_not_run_as_root() -> None:
    last_stage = (CHECKOUT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)", last_stage, re.MULTILINE)[-1]) > 0


def test_the_build_context_holds_every_source_root() -> None:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    needed = [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"], project["project"]["readme"]]
    assert {f"!{path}" for path in needed} <= set((CHECKOUT / ".dockerignore").read_text().splitlines())
