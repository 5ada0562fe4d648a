"""The keywords that the client's methods take, for type checkers and editors.

They mirror the wire models, which describe and check each field. A test fails if the two differ.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

from pydantic import SecretStr

from forebay.schemas.candidate import Candidate, Claim, Native, Provenance
from forebay.schemas.continuity import CacheTerms, Recall, Transcript
from forebay.schemas.events import Part, Usage
from forebay.schemas.fields import Authority, Format, ShortForm, Source, StoredForm

# A datetime, RFC 3339 text, or epoch seconds or milliseconds.
Time = datetime | str | float
Labels = Mapping[str, str | Sequence[str]]
Ids = Sequence[str]
Data = Mapping[str, Any]
Decision = Literal["approve", "reject"]


class RecordFields(TypedDict, total=False):
    event_id: str | None
    time: Time | None
    meta: Data


class VectorFields(TypedDict, total=False):
    vector: Sequence[float] | None
    encoder: str | None


class PutFields(RecordFields, VectorFields, total=False):
    id: Required[str]
    source: Required[Source]
    text: Required[str]
    kind: str | None
    forms: Mapping[ShortForm, str]
    min_form: StoredForm | None
    version: int
    expected_version: int | None
    utc_offset: int | None
    scope: Labels
    producer: str | None
    authority: Authority | None
    provenance: Provenance | Data | None
    thread: str | None
    valid_from: Time | None
    valid_until: Time | None
    supersedes: Ids
    expires_at: Time | None
    claim: Claim | Data | None
    confidence: float | None
    importance: float | None
    score: float | None
    pin: bool
    group: str | None
    requires: Ids
    derived_from: Ids
    retain: bool
    hold: bool
    consent: bool | None
    native: Native | Data | None
    part: Part | Data | None
    within: Labels | None
    owner: Labels | None


class RevokeFields(RecordFields, total=False):
    within: Labels | None
    owner: Labels | None


class EraseFields(RevokeFields, total=False):
    id: str | None
    scope: Labels | None
    all: bool


class EndTaskFields(RecordFields, total=False):
    scope: Labels
    after: Ids
    deadline_ms: int
    discard: bool
    owner: Labels | None


class FeedbackFields(RecordFields, total=False):
    used: Ids
    helpful: bool | Ids | None
    usage: Usage | Mapping[str, Any] | None


class ReviewFields(RecordFields, total=False):
    verdict: str | None


class AskFields(RecordFields, VectorFields, total=False):
    id: str
    window: int | None
    reserve: int | None
    scope: Labels
    tokenizer: str | None
    policy: str | None
    format: Format
    pin: Ids
    candidates: Sequence[Candidate | Data]
    reply_partition: int | None


class RecallFields(AskFields, total=False):
    """Those of a request, less what `Client.recall` fills in."""

    at: Time | None
    after: Ids
    deadline_ms: int
    continuity: Literal["extend", "restart", "off"]
    reader: str | None
    offer_recall: bool
    model: str | None
    cache: CacheTerms | Data | None
    since: str | None
    transcript: Transcript | Data | None


class AdmitFields(RecallFields, total=False):
    recall: Recall | Data | None


class WatchFields(AskFields, total=False):
    lease_seconds: float


class MessageOptions(TypedDict, total=False):
    """The keywords of `to_events`."""

    scope: Data | None
    producer: str | None
    format: str | None
    name: str | None
    skip: int
    block_tokens: int | None
    force: bool


class SettingOptions(TypedDict, total=False):
    """The settings, as keywords of `connect`. None leaves one to the address or the environment."""

    kafka_servers: str | None
    kafka_security_protocol: str | None
    kafka_sasl_mechanism: str | None
    kafka_username: str | None
    kafka_password: SecretStr | str | None
    kafka_oauth_token_url: str | None
    kafka_oauth_scope: str | None
    kafka_oauth_token_file: Path | str | None
    kafka_oauth_extensions: Sequence[str] | None
    kafka_ca_file: Path | str | None
    kafka_cert_file: Path | str | None
    kafka_key_file: Path | str | None
    kafka_max_message_bytes: int | None
    redis_url: SecretStr | str | None
    redis_cluster: bool | None
    redis_sentinel: str | None
    redis_sentinel_username: str | None
    redis_sentinel_password: SecretStr | str | None
    redis_username: str | None
    redis_password: SecretStr | str | None
    redis_ca_file: Path | str | None
    redis_cert_file: Path | str | None
    redis_key_file: Path | str | None
    redis_assume_noeviction: bool | None
    prefix: str | None
    topics: Sequence[str] | None
    partitions: int | None
    replication: int | None
    retention_seconds: int | None
    replay_window_seconds: float | None
    sweep_seconds: float | None
    erasure_sweep_seconds: float | None
    tokenizer: str | None
    tokenizers: Sequence[str] | None
    encoder: str | None
    encoder_threads: int | None
    embed_tool_steps: bool | None
    policies: str | Sequence[Path | str] | None
    cache_bytes: int | None
    snapshot_rows: int | None
    embedding_cache_bytes: int | None
    read_ahead_bytes: int | None
    local_history_bytes: int | None
    max_waiting: int | None
    session_timeout_seconds: float | None
    stuck_seconds: float | None
