# For vLLM or a fork of it. Copy to .github/workflows/, and set the repository variable KVSPEC to
# where kvspec is: git+https://HOST/OWNER/kvspec@COMMIT
name: KV connector review

on:
  pull_request:  # Never pull_request_target: the job runs the pull request's code.
    paths:
      - vllm/**

permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    defaults:
      run:
        shell: bash  # With pipefail.
    steps:
      - uses: actions/checkout@v4
        with:
          path: head  # The merge of the pull request, whose first parent is the base.
          fetch-depth: 2
          persist-credentials: false
      - run: git -C head worktree add --detach ../base HEAD^
      - uses: astral-sh/setup-uv@v6
        with:
          enable-cache: false
      - name: Give Mooncake its libraries, and a network namespace that has only loopback
        run: |
          sudo apt-get update
          sudo apt-get install -y libibverbs1 libnuma1 libcurl4
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          unshare --net --map-root-user true
      - name: Install kvspec, vLLM's dependencies and Mooncake
        env:
          KVSPEC: ${{ vars.KVSPEC }}
        run: |
          uv venv --python 3.11
          uv pip install --no-cache "kvspec[vllm] @ ${KVSPEC:?set the repository variable}" \
            mooncake-transfer-engine-non-cuda==0.3.13.post1
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kvspec/review
          key: kvspec-${{ github.sha }}
          restore-keys: kvspec-
      - name: Compare the pull request with its base
        run: .venv/bin/kvspec review --base base --head head | tee -a "$GITHUB_STEP_SUMMARY"
