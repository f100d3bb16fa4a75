# Blocks a pull request whose results fall below the baseline of the branch that it targets.
# The model and its settings come from the suite's evalsheet.toml.
name: %name

on:
  pull_request:
  schedule:
    - cron: "17 6 * * 1"

permissions:
  contents: read

env:
  # A pinned URL, or a wheel in this repository. Never the bare name: evalsheet is on no index.
  EVALSHEET_SOURCE: %source
  SUITE: %suite
  %secrets

jobs:
  gate:
    name: %name gate
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # --against reads the target branch
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m pip install "${EVALSHEET_SOURCE:?set it at the top of this workflow}"
          if [ -f "$SUITE/requirements.txt" ]; then python -m pip install -r "$SUITE/requirements.txt"; fi
      # Paid replies only. The rest of .evalsheet says which results were made in this checkout.
      - uses: actions/cache/restore@v5
        with:
          path: %cache
          key: %name.${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: %name.
      - name: Run
        # Exit 1 is a verdict on the cases, and the gate explains it better.
        run: evalsheet run --suite "./$SUITE" || [ $? -eq 1 ]
      - name: Gate
        if: ${{ !cancelled() }}
        run: >-
          evalsheet regress --suite "./$SUITE" --against "origin/$GITHUB_BASE_REF" --confirm
          --markdown "$RUNNER_TEMP/evalsheet.md"
      - name: Post the summary
        if: ${{ !cancelled() }}
        run: if [ -f "$RUNNER_TEMP/evalsheet.md" ]; then cat "$RUNNER_TEMP/evalsheet.md" >> "$GITHUB_STEP_SUMMARY"; fi
      - uses: actions/cache/save@v5
        if: always() # a blocked run paid for its replies too
        with:
          path: %cache
          key: %name.${{ github.run_id }}.${{ github.run_attempt }}

  # A provider can change a model under the same name. Only fresh replies show it.
  drift:
    name: %name drift
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m pip install "${EVALSHEET_SOURCE:?set it at the top of this workflow}"
          if [ -f "$SUITE/requirements.txt" ]; then python -m pip install -r "$SUITE/requirements.txt"; fi
      - name: Run
        run: evalsheet run --suite "./$SUITE" --no-cache || [ $? -eq 1 ]
      - name: Gate
        if: ${{ !cancelled() }}
        run: evalsheet regress --suite "./$SUITE" --confirm --markdown "$RUNNER_TEMP/evalsheet.md"
      - name: Post the summary
        if: ${{ !cancelled() }}
        run: if [ -f "$RUNNER_TEMP/evalsheet.md" ]; then cat "$RUNNER_TEMP/evalsheet.md" >> "$GITHUB_STEP_SUMMARY"; fi
      # Every pull request can start from the default branch's cache.
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: %cache
          key: %name.${{ github.run_id }}.${{ github.run_attempt }}
