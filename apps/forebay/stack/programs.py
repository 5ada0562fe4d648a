"""Java, Maven, Redis and Kafka's jars: the machine's own when they are recent enough, and otherwise fetched once.

Each attempt fills a folder of its own in the user's cache, and only a finished one gets the link that makes it count.
The folder is never renamed, because conda packages hold their own path.
"""

import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from forebay.schemas.errors import SetupError
from forebay.stack.process import tail, tell

KAFKA_VERSION = "4.3.2"
_LOG4J_VERSION = "2.25.5"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-core", _LOG4J_VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", _LOG4J_VERSION),
)
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_PROGRESS_SECONDS = 5
_FETCH_SECONDS = 1800
_MAGIC, _FORMAT_VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2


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


def find_kafka_jars(java: Path) -> Path:
    """The folder with the broker's class path. Maven resolves it, so the user's mirror and proxy settings hold."""
    return cached(f"kafka-{KAFKA_VERSION}", lambda folder: _resolve(java, folder)) / "libs"


def _resolve(java: Path, folder: Path) -> None:
    (folder / "pom.xml").write_text(_pom())
    # Maven runs on JAVA_HOME if that is set, and otherwise on the first `java` of the path.
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment["PATH"] = os.pathsep.join([str(java.parent), os.environ.get("PATH", os.defpath)])
    options = ["-XX:TieredStopAtLevel=1"]
    if java.is_relative_to(cache_directory().resolve()) and write_truststore(folder / "authorities.jks"):
        options.append("-Djavax.net.ssl.trustStore=authorities.jks")
    environment["MAVEN_OPTS"] = " ".join([*options, os.environ.get("MAVEN_OPTS", "")])
    command = [str(find_maven()), "--batch-mode", "--quiet", "--strict-checksums", "--update-snapshots", _COPY_JARS]
    command += ["-DincludeScope=runtime", "-DoutputDirectory=libs"]
    run_fetch(f"Apache Kafka {KAFKA_VERSION} with Maven", command, folder, environment)


def _pom() -> str:
    dependencies = "".join(f"<dependency>{_coordinates(*artifact)}</dependency>" for artifact in _ARTIFACTS)
    own = _coordinates("forebay", "broker", "1")
    return f"<project><modelVersion>4.0.0</modelVersion>{own}<dependencies>{dependencies}</dependencies></project>"


def _coordinates(group: str, artifact: str, version: str) -> str:
    return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"


def cache_directory() -> Path:
    return Path(os.environ.get("FOREBAY_CACHE_DIR") or user_cache_path("forebay")).expanduser().absolute()


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder kept under `name`. If there is none, `fill` is given an empty one."""
    link = cache_directory() / name
    if not link.is_dir():
        try:
            link.parent.mkdir(parents=True, exist_ok=True)
            _fill_once(link, fill)
        except OSError as error:
            raise SetupError(f"cannot cache {name}: {error}; FOREBAY_CACHE_DIR names another folder") from error
    return link.resolve()


def _fill_once(link: Path, fill: Callable[[Path], None]) -> None:
    lock = FileLock(f"{link}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        tell(f"Waiting for another process to fetch {link.name}")
        lock.acquire()
    try:
        if link.is_dir():
            return
        link.unlink(missing_ok=True)
        for abandoned in link.parent.glob(f"{link.name}_*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{link.name}_", dir=link.parent))
        fill(folder)
        link.symlink_to(folder.name)
    finally:
        lock.release()


def run_fetch(what: str, command: Sequence[str], folder: Path, environment: Mapping[str, str] | None = None) -> None:
    """Run a command that downloads `what` into `folder`, showing that it is still at work."""
    tell(f"Fetching {what}, once, into {folder.parent}")
    log, began = folder / "fetch.log", monotonic()
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        while child.poll() is None:
            try:
                child.wait(_PROGRESS_SECONDS)
            except subprocess.TimeoutExpired:
                if (elapsed := monotonic() - began) > _FETCH_SECONDS:
                    raise SetupError(f"gave up fetching {what} after {elapsed:.0f} s. {tail(log)}") from None
                tell(f"  still fetching {what} ({elapsed:.0f} s)")
    finally:
        child.kill()
        child.wait()
    if child.returncode:
        raise SetupError(f"could not fetch {what}. {tail(log)}")
    tell(f"Fetched {what} in {monotonic() - began:.0f} s")


def write_truststore(path: Path) -> bool:
    """Write the authorities that Python trusts, as a JKS file. False if Python cannot list any.

    A fetched Java knows only the public ones, so Maven would fail behind a company's proxy. `keytool` is not used
    because it imports one certificate a run.
    """
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not certificates:
        return False
    body = struct.pack(">III", _MAGIC, _FORMAT_VERSION, len(certificates))
    for number, certificate in enumerate(certificates):
        body += struct.pack(">I", _TRUSTED_CERTIFICATE) + _string(str(number)) + struct.pack(">Q", 0)
        body += _string("X.509") + struct.pack(">I", len(certificate)) + certificate
    # The format ends in a digest of the password (here empty), this fixed phrase and the body.
    path.write_bytes(body + hashlib.sha1(b"Mighty Aphrodite" + body, usedforsecurity=False).digest())
    return True


def _string(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode("ascii")
