# For a connector in a repository of its own. Copy to .github/workflows/, name your connector in
# CONFIG, and set the repository variable KVSPEC to where kvspec is:
# git+https://HOST/OWNER/kvspec@COMMIT
name: KV connector contract

on: pull_request

permissions:
  contents: read

jobs:
  contract:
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
        working-directory: ${{ runner.temp }}
        env:
          CONFIG: >-
            {"kv_connector": "MyConnector", "kv_role": "kv_both",
            "kv_connector_module_path": "my_package.connector"}
        run: |
          venv/bin/kvspec gen --out kv-tests
          venv/bin/kvspec test kv-tests --kv-transfer-config "$CONFIG"
