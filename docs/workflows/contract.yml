# For a connector in a repository of its own. Copy to .github/workflows/, name your connector in
# CONFIG, and set the repository variable KVSPEC to where kvspec is:
# git+https://HOST/OWNER/kvspec@COMMIT
name: KV connector contract

on: pull_request

permissions:
  contents: read

jobs:
  run:
    name: run (not a verdict)
    outputs:
      status: ${{ steps.test.outputs.status }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          enable-cache: false
      - name: Install the connector, kvspec and vLLM
        env:
          KVSPEC: ${{ vars.KVSPEC }}
        run: |
          uv venv --python 3.11 "$RUNNER_TEMP/venv"
          uv pip install --no-cache --python "$RUNNER_TEMP/venv" \
            . "kvspec[vllm] @ ${KVSPEC:?set the repository variable}"
      - name: Test it against the contract
        id: test
        working-directory: ${{ runner.temp }}
        env:
          CONFIG: >-
            {"kv_connector": "MyConnector", "kv_role": "kv_both",
            "kv_connector_module_path": "my_package.connector"}
        run: |
          venv/bin/kvspec gen --out kv-tests
          status=0
          venv/bin/kvspec test kv-tests --kv-transfer-config "$CONFIG" || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"
          if [ "$status" = 3 ]; then echo "::warning title=Not shown::The log says what was not tested."; fi

  # A job cannot end as neutral, and a fork's token cannot make a check run that does. So "not
  # shown", status 3, skips this job, which GitHub shows in grey.
  contract:
    needs: run
    if: ${{ !cancelled() && needs.run.outputs.status != '3' }}
    runs-on: ubuntu-24.04
    steps:
      - env:
          STATUS: ${{ needs.run.outputs.status }}
        run: test "$STATUS" = 0
