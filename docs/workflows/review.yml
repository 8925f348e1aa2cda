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
  run:
    name: run (not a verdict)
    outputs:
      status: ${{ steps.test.outputs.status }}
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
          uv pip install --no-cache "kvspec[vllm] @ ${KVSPEC:?set the repository variable}"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kvspec
          key: kvspec-${{ github.sha }}
          restore-keys: kvspec-
      - name: Compare the pull request with its base
        id: test
        run: |
          status=0
          .venv/bin/kvspec review --base base --head head | tee -a "$GITHUB_STEP_SUMMARY" || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"
          if [ "$status" = 3 ]; then echo "::warning title=Not shown::The summary says what was not tested."; fi

  # A job cannot end as neutral, and a fork's token cannot make a check run that does. So "not
  # shown", status 3, skips this job, which GitHub shows in grey.
  review:
    needs: run
    if: ${{ !cancelled() && needs.run.outputs.status != '3' }}
    runs-on: ubuntu-24.04
    steps:
      - env:
          STATUS: ${{ needs.run.outputs.status }}
        run: test "$STATUS" = 0
