"""The nine properties, judged from what the real code does. No monitor knows the model."""


def is_pair(answer: object) -> bool:
    """The monitors pass any other answer on, so that vLLM raises and names the hook."""
    return isinstance(answer, tuple | list) and len(answer) == 2
