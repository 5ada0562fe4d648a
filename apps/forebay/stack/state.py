"""What a stack's folder remembers between commands: each member's port and process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from forebay.schemas.errors import SetupError
from forebay.stack.process import LOOPBACK, ProcessId

_FILE = "stack.json"


class Member(BaseModel):
    port: int
    process: ProcessId


class StackState(BaseModel):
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
        draft = directory / f"{_FILE}.new"
        draft.write_text(self.model_dump_json(indent=2))
        draft.replace(directory / _FILE)


def holds_stack(directory: Path) -> bool:
    return (directory / _FILE).is_file()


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
    file = directory / _FILE
    with FileLock(directory / "stack.lock"):
        try:
            state = StackState.model_validate_json(file.read_bytes()) if file.exists() else StackState()
        except ValidationError:
            raise SetupError(
                f"{file} is damaged. Stop the stack's processes and delete that file; the data is not in it"
            ) from None
        yield state
