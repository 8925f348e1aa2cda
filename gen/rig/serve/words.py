"""With a model that has a tokenizer, the first requests ask questions that a person can check."""

from pathlib import Path

from tokenizers import Tokenizer

from gen.rig.model import PROMPT_TOKENS, prompt_for

_QUESTION = "Here is a fact about geography. The capital of {} is"  # at least PROMPT_TOKENS
_COUNTRIES = {"a": "Japan", "b": "France", "c": "Italy"}


class Words:
    def __init__(self, model: Path) -> None:
        self._questions: dict[tuple[int, ...], list[int]] = {}
        if (path := model / "tokenizer.json").is_file():
            self._tokenizer = Tokenizer.from_file(str(path))
            for name, country in _COUNTRIES.items():
                tokens = self._tokenizer.encode(_QUESTION.format(country)).ids
                self._questions[tuple(prompt_for(name))] = tokens[-PROMPT_TOKENS:]

    def sent_for(self, prompt: list[int]) -> list[int]:
        """What a server is sent in place of one of the rig's prompts. It is as long."""
        return self._questions.get(tuple(prompt), prompt)

    def of_answer(self, prompt: list[int], given: int, expected: int) -> str | None:
        """If the prompt is a question, and the answers differ."""
        if given == expected or tuple(prompt) not in self._questions:
            return None
        texts = (self.sent_for(prompt), [given], [expected])
        question, ours, theirs = (repr(self._tokenizer.decode(each)) for each in texts)
        return f"{question} is answered {ours}, and {theirs}"
