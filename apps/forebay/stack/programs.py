"""Java, Maven and Redis: the machine's own when they are recent enough, and otherwise conda-forge's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from forebay.stack.cache import cached, run_fetch


def find_java() -> Path:
    home = os.environ.get("JAVA_HOME")
    for java in (home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")):
        if java and _major_version([java, "-version"], r'version "(\d+)') >= 17:
            return Path(java)
    return from_conda_forge("java-21", "Java 21", "openjdk 21.*") / "lib/jvm/bin/java"


def find_maven() -> Path:
    if maven := shutil.which("mvn"):
        return Path(maven)
    # Its one dependency is Java, which is found separately.
    return from_conda_forge("maven-3", "Maven", "--no-deps", "maven 3.*") / "bin/mvn"


def find_redis() -> Path:
    redis = shutil.which("redis-server")
    if redis and _major_version([redis, "--version"], r"v=(\d+)") >= 7:
        return Path(redis)
    return from_conda_forge("redis-8", "Redis 8", "redis-server 8.*") / "bin/redis-server"


def from_conda_forge(name: str, title: str, *arguments: str) -> Path:
    """Install the packages once, and return the folder that they are installed in."""
    command = [sys.executable, "-m", "forebay.stack.conda", *arguments]
    return cached(name, lambda folder: run_fetch(f"{title} from conda-forge", command, folder))


def _major_version(command: list[str], pattern: str) -> int:
    """Return a program's major version, or 0 if it does not run, like the `java` of a Mac without Java."""
    try:
        printed = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(pattern, printed.stdout + printed.stderr)
    return int(found[1]) if found else 0
