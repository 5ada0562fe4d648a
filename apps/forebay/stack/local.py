"""A whole private stack in one folder: start it, resume it, watch it from the foreground, stop it."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from time import sleep

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from forebay.schemas.errors import SetupError
from forebay.stack.members import GatewayProcess, KafkaServer, RedisServer, Service, WorkerProcess
from forebay.stack.process import LOOPBACK, ProcessId, is_free, tail, tell
from forebay.stack.server import Server

_STATE_FILE = "stack.json"

# Each stops before what it depends on, so that a worker can still commit.
_STOP_ORDER = (GatewayProcess.name, WorkerProcess.name, RedisServer.name, KafkaServer.name)
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Member(BaseModel):
    port: int
    process: ProcessId


class StackState(BaseModel):
    """What a stack's folder remembers between commands: each member's port and process."""

    prefix: str = ""
    members: dict[str, Member] = {}

    def running(self) -> dict[str, Member]:
        return {name: member for name, member in self.members.items() if member.process.is_running()}

    @property
    def address(self) -> str:
        """What `--url` takes."""
        kafka, redis = (f"{LOOPBACK}:{self.members[name].port}" for name in ("kafka", "redis"))
        return f"kafka://{kafka}{self.prefix and f'/{self.prefix}'}?redis={redis}"

    def save(self, directory: Path) -> None:
        draft = directory / f"{_STATE_FILE}.new"
        draft.write_text(self.model_dump_json(indent=2))
        draft.replace(directory / _STATE_FILE)


def holds_stack(directory: Path) -> bool:
    return (directory / _STATE_FILE).is_file()


def create_folder(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # A folder with other things in it is its owner's to protect. Each member's own is private regardless.
        if not any(directory.iterdir()):
            directory.chmod(0o700)
            (directory / ".gitignore").write_text("*\n")
    except OSError as error:
        raise SetupError(f"cannot use {directory} as the stack's folder: {error.strerror}") from None


@contextmanager
def locked_state(directory: Path) -> Iterator[StackState]:
    """Yield the stack's state, while other commands on this folder are kept waiting."""
    file = directory / _STATE_FILE
    with FileLock(directory / "stack.lock"):
        try:
            state = StackState.model_validate_json(file.read_bytes()) if file.exists() else StackState()
        except ValidationError:
            raise SetupError(
                f"{file} is damaged. Stop the stack's processes and delete that file; the data is not in it"
            ) from None
        yield state


@dataclass
class Stack:
    directory: Path
    was_running: bool
    address: str = ""
    console: str | None = None
    started: list[Server] = field(default_factory=list)

    def stop(self) -> None:
        down(self.directory)
        self.stop_started()  # collects our children's exit statuses, so that no zombie stays

    def stop_started(self) -> None:
        for server in reversed(self.started):
            server.stop()


def up(directory: Path | str, *, worker: bool = True, gateway: bool = True, gateway_port: int | None = None) -> Stack:
    """Start each member that is not running, and return once all answer. They outlive the caller.

    On failure, whatever this call started is stopped.
    """
    folder = Path(directory).expanduser().absolute()
    create_folder(folder)
    with locked_state(folder) as state:
        stack = Stack(folder, was_running=bool(state.running()))
        try:
            _start_servers(stack, state)
            if worker:
                _start_service(WorkerProcess, stack, state)
            if worker and gateway:
                _start_gateway(stack, state, gateway_port)
        except BaseException:
            stack.stop_started()
            raise
    return stack


def down(directory: Path | str) -> list[str]:
    """Stop the folder's stack and keep its data. Returns the members that were running."""
    folder = Path(directory).expanduser()
    if not holds_stack(folder):
        return []
    with locked_state(folder) as state:
        return _stop(state, *_STOP_ORDER)


@contextmanager
def running(directory: Path | str, *, worker: bool = True, gateway: bool = False) -> Iterator[str]:
    """Give the address of a stack that lasts as long as the block. One that was already running is left so."""
    stack = up(directory, worker=worker, gateway=gateway)
    try:
        yield stack.address
    finally:
        if not stack.was_running:
            stack.stop()


def _start_servers(stack: Stack, state: StackState) -> None:
    kafka = KafkaServer(stack.directory / KafkaServer.name, _last_port(state, KafkaServer.name))
    redis = RedisServer(stack.directory / RedisServer.name, _last_port(state, RedisServer.name))
    if missing := [server for server in (kafka, redis) if server.name not in state.running()]:
        tell(f"Starting {' and '.join(server.name.title() for server in missing)} in {stack.directory}")
        for server in missing:
            _launch(server, stack, state)
        for server in missing:
            server.wait_until_ready()
        # Whichever of these still runs may hold an old address.
        _stop(state, GatewayProcess.name, WorkerProcess.name)
    if WorkerProcess.name not in state.running():
        state.prefix = os.environ.get("FOREBAY_PREFIX") or state.prefix
    stack.address = state.address


def _start_gateway(stack: Stack, state: StackState, port: int | None) -> None:
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        tell("No gateway: it needs the `gateway` extra; in Forebay's checkout, run: pip install '.[gateway]'")
        return
    if port and port != _last_port(state, GatewayProcess.name):
        _stop(state, GatewayProcess.name)
    stack.console = f"http://{_start_service(GatewayProcess, stack, state, port).address}/"


def _start_service(kind: type[Service], stack: Stack, state: StackState, port: int | None = None) -> Service:
    service = kind(stack.directory / kind.name, port or _last_port(state, kind.name), stack.address)
    if member := state.running().get(kind.name):
        service.process = member.process
    else:
        tell(f"Starting the {kind.name}; its log is {service.log}")
        _launch(service, stack, state)
    service.wait_until_ready()
    return service


def _launch(server: Server, stack: Stack, state: StackState) -> None:
    stack.started.append(server)
    # Saved before the wait, so that `down` finds it even if this process is killed.
    state.members[server.name] = Member(port=server.port, process=server.launch())
    state.save(stack.directory)


def _last_port(state: StackState, name: str) -> int | None:
    member = state.members.get(name)
    return member.port if member and (member.process.is_running() or is_free(member.port)) else None


def _stop(state: StackState, *names: str) -> list[str]:
    members = state.running()
    stopping = [name for name in names if name in members]
    for name in stopping:
        members[name].process.stop()
    return stopping


def interrupt_once() -> None:
    """Make the first Ctrl-C, SIGTERM or SIGHUP raise KeyboardInterrupt, and ignore more during the clean-up."""

    def interrupt(*_: object) -> None:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in ENDING_SIGNALS:
        # What `nohup` told us to ignore stays ignored.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, interrupt)


def watch(directory: Path) -> None:
    """Report each member that dies. Return when none is left, as after `forebay down`."""
    before: set[str] = set()
    while True:
        with locked_state(directory) as state:
            now = set(state.running())
        if not now:
            return
        for name in before - now:
            tell(f"{name} has stopped; `forebay up` starts it again. {tail(directory / name / f'{name}.log')}")
        before = now
        sleep(0.5)
