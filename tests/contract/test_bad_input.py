"""What cannot be tested gets one message before any test."""

import pytest

from gen.rig.contract import target
from tests.contract.conftest import ADAPTER, outside


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ('{"kv_connector": ', [], "is not valid JSON: Expecting value: line 1 column 18"),
        ("", [], "is not valid JSON"),
        ("[1]", [], 'must be a JSON object that names a "kv_connector"'),
        ('{"kv_connector": "ExampleConnector"}', [], "vLLM refuses*kv_role"),
        ({"kv_connector": "ExampleConnector", "kv_rôle": 1}, [], "vLLM refuses*kv_rôle"),
        ({"kv_connector": "Nope"}, [], "unknown connector 'Nope'*choose from: *NixlConnector"),
        (outside("A", "no_such_module"), [], "cannot be imported*No module named 'no_such_module'"),
        (
            outside("A", "half_written"),
            [],
            "cannot be imported: NameError*(half_written.py:1): oops",
        ),
        (outside("Nope"), [], "Class Nope not found in tests.contract.broken"),
        (
            outside("Raises"),
            [],
            "Raises cannot start: ConnectionError: the store is not there, in __init__ (broken.py:*"
            "; caused by FileNotFoundError: *no-such-socket*",
        ),
        (
            outside("HangsAsItStarts"),
            [ADAPTER, "--kv-timeout=0.2"],
            "cannot start: timeout: *register_kv_caches",
        ),
        (
            target.TUTORIAL,
            ["--kv-adapter=nowhere:Adapter"],
            "--kv-adapter*No module named 'nowhere'",
        ),
        (target.TUTORIAL, ["--kv-adapter=builtins:dict"], "is not a gen.rig.contract.Adapter"),
        (
            target.TUTORIAL,
            ["--kv-require=hold-expire"],
            "no rule 'hold-expire'; did you mean hold-expires?",
        ),
        (target.TUTORIAL, ["--kv-timeout=0"], "takes a positive number"),
        (target.TUTORIAL, ["--kv-connector=nixl-pull"], "the contract's tests, not nixl-pull's"),
    ],
)
def test_one_message_names_the_cause(run, pytester, config, arguments, message):
    pytester.syspathinsert()
    pytester.makepyfile(half_written="oops")
    result = run(config, *arguments, hangs=True)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.no_fnmatch_line("*%]")  # No test has run.
    # The first import of vLLM makes torch warn that there is no CUDA.
    assert len([line for line in result.errlines if line and "CUDA" not in line]) == 1
    result.stderr.fnmatch_lines([f"ERROR: *{message}*"])


@pytest.mark.parametrize(
    ("name", "unpacked"), [("LookupGivesANumber", "int"), ("FinishGivesNothing", "NoneType")]
)
def test_an_answer_of_the_wrong_shape_is_the_connectors_crash(run, name, unpacked):
    result = run(outside(name), ADAPTER, "-k", "save_follows_layer")
    result.stdout.fnmatch_lines([f"*NoCrash*cannot unpack non-iterable {unpacked}*"])


def test_a_hook_that_cannot_take_its_arguments_is_the_connectors_crash(run):
    result = run(outside("LookupTakesTooLittle"), ADAPTER, "-k", "save_follows_layer")
    assert result.ret == pytest.ExitCode.TESTS_FAILED


def test_mooncake_does_not_start_beside_a_real_interface(run, monkeypatch):
    monkeypatch.setattr("gen.rig.isolation.other_interfaces", lambda: ["eth0"])
    # Should the guard fail, this keeps the engine from starting.
    monkeypatch.setattr("gen.rig.cluster.Cluster.start", None)
    run({"kv_connector": "MooncakeConnector"}).stderr.fnmatch_lines(["*would listen on eth0*"])
