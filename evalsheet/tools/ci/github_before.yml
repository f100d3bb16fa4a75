- uses: actions/setup-python@v6
  with:
    python-version: "3.12"
- name: Install
  timeout-minutes: 20
  run: |
    if [ -f "$SUITE/requirements.txt" ]; then set -- -r "$SUITE/requirements.txt"; fi
    python -m pip install "${EVALSHEET_SOURCE:?set it at the top of this workflow}" "$@"
# Paid replies and waiting batches only. The rest says which results were made in this checkout.
- uses: actions/cache/restore@v5
  with:
    path: |
      ${{ env.SUITE }}/.evalsheet/cache.sqlite*
      ${{ env.SUITE }}/.evalsheet/batches
    key: %name.${{ github.run_id }}.${{ github.run_attempt }}
    restore-keys: %name.
