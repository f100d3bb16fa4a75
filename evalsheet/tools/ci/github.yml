# Blocks a pull request whose results fall below the baseline of the branch that it targets.
# The model and its settings come from the suite's evalsheet.toml.
name: %name

on:
  pull_request:
  merge_group:
  push:
    # Only the default branch. On others, the skipped gate job would count as a passed check.
    branches: %branches
  schedule:
    - cron: "17 6 * * 1"

permissions:
  contents: read

concurrency:
  group: %name-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # A pinned URL, or a wheel in this repository. Never the bare name: evalsheet is on no index.
  EVALSHEET_SOURCE: %source
  SUITE: %suite
  %variables

jobs:
  gate:
    name: %name gate
    if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # --against reads the target branch
          persist-credentials: false
      %before
      - name: Gate
        timeout-minutes: 60
        env:
          QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
        run: >-
          evalsheet ci --suite "./$SUITE" --against "${QUEUE_BASE:-origin/$GITHUB_BASE_REF}"
          --confirm --allow-new-failures --markdown "$RUNNER_TEMP/evalsheet.md"
      %after

  # Offers a baseline that protects merged fixes and new rows. With no --reason, it takes no break.
  baseline:
    name: %name baseline
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
      %before
      - name: Update
        timeout-minutes: 60
        run: >-
          evalsheet ci --suite "./$SUITE" --update --against HEAD --policy cases
          --confirm --allow-new-failures --markdown "$RUNNER_TEMP/evalsheet.md"
      - name: Offer
        env:
          GH_TOKEN: ${{ github.token }}
          OFFER: %name-baseline
        run: |
          git --literal-pathspecs add -- "./$SUITE/baseline.json"
          if git diff --cached --quiet; then exit 0; fi
          git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --quiet --message "Update the baseline"
          git push --force origin "HEAD:refs/heads/$OFFER"
          link="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/compare/$GITHUB_REF_NAME...$OFFER?expand=1"
          echo "[Merge the updated baseline]($link) to protect these results." >> "$GITHUB_STEP_SUMMARY"
          # This fails if the pull request is open already, or if Actions may not open one.
          gh pr create --base "$GITHUB_REF_NAME" --head "$OFFER" --title "Update the baseline" \
            --body-file "$RUNNER_TEMP/evalsheet.md" || echo "::notice::An updated baseline is waiting: $link"
      %after

  # A provider can change a model under the same name. Only fresh replies show it.
  drift:
    name: %name drift
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      %before
      - name: Gate
        timeout-minutes: 60
        run: >-
          evalsheet ci --suite "./$SUITE" --no-cache
          --confirm --allow-new-failures --markdown "$RUNNER_TEMP/evalsheet.md"
      %after
