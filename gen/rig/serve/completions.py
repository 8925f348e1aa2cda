"""A client of the completions API."""

import json
from dataclasses import dataclass, field
from typing import Any

from gen.rig.model import SAMPLED_TOKEN
from gen.rig.serve.server import Server

_TOP = 4
TOLERANCE = 1e-3  # In float32, other chunks or ranks move a log probability by about 1e-6.


@dataclass(frozen=True)
class Token:
    id: int
    logprobs: list[float]  # of the likeliest tokens in its place, from the top


@dataclass
class Answer:
    params: Any = None
    error: str | None = None
    choices: dict[int, list[Token]] = field(default_factory=dict)


class Completion:
    """One request over HTTP. Where its token decides what comes next, it must sample the rig's."""

    def __init__(self, server: Server, prompts: list[list[int]], **fields: Any) -> None:
        is_forced = fields["max_tokens"] > 1 or fields.get("stop_token_ids")
        body = {
            "prompt": prompts if prompts[1:] else prompts[0],
            "allowed_token_ids": [SAMPLED_TOKEN] if is_forced else None,
            "temperature": int(fields.get("n", 1) > 1),  # vLLM refuses several greedy samples.
            "ignore_eos": True,
            "logprobs": _TOP,  # These are the model's, whatever is allowed.
            "return_tokens_as_token_ids": True,
        }
        self.streams = bool(fields.get("stream"))
        self.request_ids: list[str] = []  # on the engine, in the order of the choices
        self.is_open = True
        self._client = server.post("/v1/completions", body | fields)

    def read(self) -> Answer:
        with self._client.getresponse() as response:
            text, is_stream = response.read().decode(), self.streams and response.status == 200
        answer = Answer()
        self.close()
        lines = [each.removeprefix("data: ") for each in text.splitlines() if "{" in each]
        for body in map(json.loads, lines if is_stream else [text]):
            answer.params = body.get("kv_transfer_params") or answer.params
            answer.error = body["error"]["message"] if "error" in body else answer.error
            for choice in body.get("choices", ()):
                answer.choices.setdefault(choice["index"], []).extend(_tokens(choice["logprobs"]))
        return answer

    def close(self) -> None:
        self.is_open = False
        self._client.close()


def _tokens(logprobs: dict[str, Any] | None) -> list[Token]:
    pairs = zip(logprobs["tokens"], logprobs["top_logprobs"], strict=True) if logprobs else ()
    return [
        Token(int(name.removeprefix("token_id:")), sorted(top.values(), reverse=True)[:_TOP])
        for name, top in pairs
    ]
