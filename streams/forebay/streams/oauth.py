"""Tokens for Kafka's OAUTHBEARER, from a file or from an OAuth server by the client credentials grant."""

import threading
from functools import cache
from time import monotonic
from urllib.parse import quote_plus

import httpx
from kafka.net.sasl.oauth import AbstractTokenProvider

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import SetupError, Unavailable
from forebay.streams.settings import Settings

_RENEW_AFTER_SHARE = 0.8
_UNSTATED_LIFETIME_SECONDS = 60
_SERVER_SECONDS = 5


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Supplies a token for each new connection to a broker. It is thread-safe."""

    def __init__(self, settings: Settings) -> None:
        has_login = settings.kafka_oauth_token_url and settings.kafka_username and settings.kafka_password
        if not (settings.kafka_oauth_token_file or has_login):
            raise SetupError(
                "OAUTHBEARER needs FOREBAY_KAFKA_OAUTH_TOKEN_FILE, or FOREBAY_KAFKA_OAUTH_TOKEN_URL with the client's "
                "id in FOREBAY_KAFKA_USERNAME and its secret in FOREBAY_KAFKA_PASSWORD"
            )
        self._settings = settings
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        if path := self._settings.kafka_oauth_token_file:
            try:  # It is read every time, since whatever wrote it also renews it.
                return path.read_text("utf-8-sig").strip()
            except (OSError, UnicodeDecodeError) as error:
                raise SetupError(f"cannot read FOREBAY_KAFKA_OAUTH_TOKEN_FILE ({type(error).__name__})") from None
        with self._lock:
            if (now := monotonic()) >= self._renew_at:
                self._token, lifetime = self._fetch()
                self._renew_at = now + lifetime * _RENEW_AFTER_SHARE
            return self._token

    def extensions(self) -> dict[str, str]:
        return {name: value for name, _, value in (e.partition("=") for e in self._settings.kafka_oauth_extensions)}

    def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        secret = settings.kafka_password.get_secret_value() if settings.kafka_password else ""
        form = {"grant_type": "client_credentials", "scope": settings.kafka_oauth_scope}
        try:
            response = httpx.post(
                str(settings.kafka_oauth_token_url),
                data={name: value for name, value in form.items() if value},
                auth=(quote_plus(settings.kafka_username or ""), quote_plus(secret)),
                timeout=_SERVER_SECONDS,
            )
            answer = response.raise_for_status().json()
            return str(answer["access_token"]), float(answer.get("expires_in") or _UNSTATED_LIFETIME_SECONDS)
        except httpx.HTTPStatusError as error:
            cause = f"HTTP {error.response.status_code}; check FOREBAY_KAFKA_USERNAME, _PASSWORD and _OAUTH_SCOPE"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
        except (ValueError, KeyError, TypeError):
            cause = "its answer has no `access_token`"
        raise Unavailable(ErrorCode.UNAVAILABLE, f"FOREBAY_KAFKA_OAUTH_TOKEN_URL gave no token ({cause})")


@cache
def token_provider(settings: Settings) -> TokenProvider:
    """Return the provider that all the connections of this process share."""
    return TokenProvider(settings)
