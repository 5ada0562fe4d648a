"""The language models that act on a context, behind an endpoint or in this process, and the cache of their replies."""

import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from time import sleep
from typing import Any, Protocol

import httpx
import orjson

from forebay.core.tokens import Counter
from forebay.evaluation.actions import BLANK
from forebay.evaluation.study import EvaluationTask
from forebay.schemas.errors import SetupError

KEY_VARIABLE = "FOREBAY_READER_KEY"
_ROUTE = "/chat/completions"
_PAUSES = (0.5, 2.0, 8.0, 20.0)
_LONGEST_PAUSE = 60.0
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|maximum model length", re.IGNORECASE)
# A tokenizer with no limit states an enormous one.
_NO_LIMIT = 10**9


@dataclass(frozen=True)
class Prompt:
    text: str
    tools: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False


class Reader(Protocol):
    """A language model that answers evaluation tasks from a given context."""

    name: str
    # All but the prompt that decides a reply, for the cache.
    identity: str
    # In the reader's own tokens, where it is known.
    window: int | None
    # So many calls of `replies` may run at once, each with one prompt or with several of `batch_chars` in all.
    concurrency: int
    batch_chars: int

    def replies(self, prompts: Sequence[Prompt]) -> list[Reply | None]:
        """Return the model's replies, with None where a prompt exceeds its window. A prompt is never cut to fit."""

    def close(self) -> None:
        """Release whatever the reader holds open."""


def prompt_for(task: EvaluationTask, context: str) -> Prompt:
    lines = [context, ""] if context else []
    lines.append(f"Task: {task.query}")
    if task.options:
        lines.append(f"Options: {', '.join(task.options)}")
    if (call := task.open_call) and call.tool == BLANK:
        lines.append("Reply with the value alone. Which tool do you call?")
    elif call:
        name = call.open_parameters[0].replace("_", " ")
        lines.append(f"Reply with the value alone. Which {name} do you pass to {call.tool}?")
    return Prompt("\n".join(lines), task.tools)


class CachedReader:
    """Keeps replies on disk by prompt, so that a rerun or an interrupted run pays only for what is new."""

    def __init__(self, reader: Reader, path: Path) -> None:
        self.reader, self._path = reader, path
        self._writing = threading.Lock()
        self._replies: dict[str, Reply | None] = {}
        content = path.read_bytes() if path.exists() else b""
        for line in content.splitlines():
            with suppress(ValueError, TypeError):  # A killed run can leave half a line; that prompt is asked again.
                key, text, cut_off = orjson.loads(line)
                self._replies[key] = Reply(str(text), bool(cut_off))
        if content and not content.endswith(b"\n"):
            self._append(b"")

    def replies(self, prompts: Sequence[Prompt]) -> list[Reply | None]:
        keys = [sha256(orjson.dumps([self.reader.identity, prompt])).hexdigest() for prompt in prompts]
        new = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in self._replies}
        batches: list[dict[str, Prompt]] = []
        for key, prompt in sorted(new.items(), key=lambda each: len(each[1].text)):  # Like lengths need little padding.
            if not batches or (len(batches[-1]) + 1) * len(prompt.text) > self.reader.batch_chars:
                batches.append({})
            batches[-1][key] = prompt
        pool = ThreadPoolExecutor(self.reader.concurrency)
        try:
            list(pool.map(self._ask, batches))
        finally:
            pool.shutdown(cancel_futures=True)
        return [self._replies[key] for key in keys]

    def _ask(self, prompts: dict[str, Prompt]) -> None:
        for key, reply in zip(prompts, self.reader.replies(list(prompts.values())), strict=True):
            self._replies[key] = reply
            if reply is not None:
                self._append(orjson.dumps([key, reply.text, reply.cut_off]))

    def _append(self, line: bytes) -> None:
        with self._writing, self._path.open("ab") as file:
            file.write(line + b"\n")


class EndpointReader:
    """A model behind an OpenAI-compatible chat completions endpoint."""

    concurrency, batch_chars = 4, 0

    def __init__(
        self, name: str, url: str, window: int | None, reply_tokens: int, counter: Counter, system: str = ""
    ) -> None:
        self.name, self.window, self._reply_tokens, self._counter = name, window, reply_tokens, counter
        self._url = _completions_url(url)
        self.identity = f"endpoint {self._url} {name} {window} {reply_tokens} {system}".rstrip()
        self._opening = [{"role": "system", "content": system}] if system else []
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise SetupError(f"{KEY_VARIABLE} holds a character that a header cannot carry")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=httpx.Timeout(600, connect=10))
        self._settings: dict[str, Any] = {"temperature": 0, "max_tokens": reply_tokens}

    def replies(self, prompts: Sequence[Prompt]) -> list[Reply | None]:
        return list(map(self.reply, prompts))

    def reply(self, prompt: Prompt) -> Reply | None:
        tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in prompt.tools]
        sent = prompt.text + (orjson.dumps(tools).decode() if tools else "")
        if self.window and self._counter.count(sent) + self._reply_tokens > self.window:
            return None
        body = {"model": self.name, "messages": [*self._opening, {"role": "user", "content": prompt.text}]}
        while True:
            settings = self._settings
            response = self._post(body | settings | ({"tools": tools} if tools else {}))
            if response.is_success:
                return self._read(response)
            if response.status_code == 413 or (response.status_code in (400, 422) and _TOO_LONG.search(response.text)):
                return None
            if response.status_code != 400 or (fewer := _without_refused(settings, response.text)) == settings:
                raise self._failure(response)
            self._settings = fewer

    def close(self) -> None:
        self._client.close()

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        pauses = iter(_PAUSES)
        while True:
            pause = next(pauses, None)
            try:
                response = self._client.post(self._url, json=body)
            except httpx.RequestError as error:
                if pause is None or isinstance(error, httpx.ConnectError):
                    raise SetupError(f"no answer from {self._url.host}: {str(error) or type(error).__name__}") from None
            else:
                if pause is None or not (response.status_code in (408, 429) or response.is_server_error):
                    return response
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause = min(float(asked), _LONGEST_PAUSE)
            sleep(pause)

    def _read(self, response: httpx.Response) -> Reply:
        try:
            choice = response.json()["choices"][0]
            message = choice["message"]
            # Only the first call counts, so that trying every tool at once earns nothing.
            calls, content = message.get("tool_calls"), message.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            text = orjson.dumps(calls[0]["function"]).decode() if calls else content
            return Reply(text.encode(errors="replace").decode(), choice.get("finish_reason") == "length")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SetupError(f"{self._url.host} did not answer with a chat completion; check --endpoint") from None

    def _failure(self, response: httpx.Response) -> SetupError:
        said = " ".join((response.text.replace(self._key, "…") if self._key else response.text).split())[:300]
        hint = f"; the key is read from {KEY_VARIABLE}" if response.status_code in (401, 403) else ""
        return SetupError(f"{self._url.host} answered {response.status_code}: {said}{hint}")


def _completions_url(given: str) -> httpx.URL:
    expected = f"--endpoint reads like http://127.0.0.1:8000/v1; a key goes in {KEY_VARIABLE}"
    try:
        url = httpx.URL(given.strip())
    except httpx.InvalidURL:
        raise SetupError(expected) from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise SetupError(expected)
    return url.copy_with(path=url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE)


def _without_refused(settings: dict[str, Any], complaint: str) -> dict[str, Any]:
    """Reasoning models refuse a temperature, and know the limit by another name."""
    if "max_tokens" in settings and "max_completion_tokens" in complaint:
        return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in settings.items()}
    return {name: value for name, value in settings.items() if name != "temperature" or name not in complaint}


class LocalReader:
    """A Hugging Face model in this process, decoded greedily. It needs the `reader` extra."""

    concurrency, batch_chars = 1, 3500

    def __init__(self, name: str, window: int | None, reply_tokens: int, system: str = "") -> None:
        if name.startswith(("/", ".")) and not Path(name).is_dir():
            raise SetupError(f"cannot load the reader {name!r}: there is no such folder")
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        on_gpu = torch.cuda.is_available()
        # Half precision is many times slower on a CPU that has no instructions for it, and faster on one that has.
        on_cpu = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._continues = not config.is_encoder_decoder
            family = transformers.AutoModelForCausalLM if self._continues else transformers.AutoModelForSeq2SeqLM
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = family.from_pretrained(name, dtype="auto" if on_gpu else on_cpu, trust_remote_code=False)
        except Exception as error:  # The hub, the file formats and the architectures have no common base for theirs.
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise SetupError(f"cannot load the reader {name!r}: {cause}; a hosted model needs --endpoint") from error
        self._model = model.to("cuda" if on_gpu else "cpu").eval()
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        limits = (self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", None))
        self.window = window or min((limit for limit in limits if limit and limit < _NO_LIMIT), default=None)
        self.name, self._reply_tokens = name, reply_tokens
        self._opening = [{"role": "system", "content": system}] if system else []
        self.identity = f"local {name} {self._model.dtype} {self.window} {reply_tokens} {system}".rstrip()

    def replies(self, prompts: Sequence[Prompt]) -> list[Reply | None]:
        room = (self.window or _NO_LIMIT) - self._reply_tokens * self._continues
        fitting = {at: ids for at, ids in enumerate(map(self._encode, prompts)) if len(ids) <= room}
        replies: list[Reply | None] = [None] * len(prompts)
        if not fitting:
            return replies
        side = "left" if self._continues else "right"
        batch = self._tokenizer.pad({"input_ids": list(fitting.values())}, padding_side=side, return_tensors="pt")
        pad = self._tokenizer.pad_token_id
        outputs = self._model.generate(
            **batch.to(self._model.device),
            max_new_tokens=self._reply_tokens,
            do_sample=False,
            num_beams=1,
            pad_token_id=pad,
        )[:, batch["input_ids"].shape[1] if self._continues else 1 :]
        for at, output in zip(fitting, outputs, strict=True):
            is_cut_off = len(output) >= self._reply_tokens and int(output[-1]) != pad
            replies[at] = Reply(self._tokenizer.decode(output, skip_special_tokens=True), is_cut_off)
        return replies

    def _encode(self, prompt: Prompt) -> list[int]:
        text = prompt.text
        if prompt.tools:
            text += f"\nTools: {orjson.dumps(prompt.tools).decode()}\nReply with one call, as tool(parameter=value)."
        if is_chat := bool(self._tokenizer.chat_template):
            turns = [*self._opening, {"role": "user", "content": text}]
            text = self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        return list(self._tokenizer.encode(text, add_special_tokens=not is_chat))

    def close(self) -> None:
        """There is nothing to release but memory."""
