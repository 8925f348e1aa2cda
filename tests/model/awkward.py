"""Text that some format would take for markup, and a trace that has it everywhere."""

from model.lang.narration import Sentence
from model.traces.itf import Step, Trace

TEXTS = [
    "</script><script>document.title = 'ran'</script>",
    '<img src=x onerror="document.title = 1"> <br> <!-- &amp; &#60;',
    "*bold* _it_ __init__ ~~gone~~ [link](x) ![image](x) a|b \\* $x$ $$y$$",
    "`code` ``` ````mermaid `",
    "@name #123 GH-1 :smile: https://example.com/a_b www.example.com",
    "end",
    "a; b: c #35; %% d %%{init: {}}%% p0->>p1: e",
    "wrap: style x:#f00; classDef y:#0f0;",
    "one\n\n# two\r\n```\n    three",
    "1. first",
    "- item",
    "=== {{ 7 * 7 }} {% raw %}",
    "na\xefve 请求 \U0001f600",
]


def on_one_line(text):
    return " ".join(text.split())


def awkward_trace():
    """Each text is an actor, a sentence, an action, a broken property and a part of the state."""
    steps = [Step(action=None, state={TEXTS[0]: ""})]
    steps += [
        Step(action=text, sentences=[Sentence(text, text)], breaks=[text], state={TEXTS[0]: text})
        for text in TEXTS
    ]
    return Trace(
        id="_awkward_.id",
        spec=TEXTS[1],
        release=TEXTS[3],
        scenario=TEXTS[8],
        config={text: text for text in TEXTS},
        property=TEXTS[0],
        steps=steps,
        loop=5,
    )
