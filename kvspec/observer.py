"""The entry point that vLLM calls in each of its processes. Unless asked to, it does nothing."""

import os


def register() -> None:
    if not (folder := os.environ.get("KVSPEC_OBSERVE", "").strip()):
        return
    try:
        from gen.events.plugin import install

        install(folder)
    except Exception as error:  # vLLM would not start.
        import logging

        logging.getLogger("vllm.kvspec").warning("kvspec's observer is off: %r", error)
