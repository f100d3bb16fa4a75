- uses: actions/cache/save@v5
  if: always() # a blocked or cancelled run has paid too
  with:
    path: |
      ${{ env.SUITE }}/.evalsheet/cache.sqlite*
      ${{ env.SUITE }}/.evalsheet/batches
    key: %name.${{ github.run_id }}.${{ github.run_attempt }}
- name: Post the summary
  if: ${{ !cancelled() }}
  run: if [ -f "$RUNNER_TEMP/evalsheet.md" ]; then cat "$RUNNER_TEMP/evalsheet.md" >> "$GITHUB_STEP_SUMMARY"; fi
- uses: actions/upload-artifact@v6
  if: ${{ !cancelled() }}
  with:
    name: %name-report-${{ github.run_attempt }}
    path: %report
    if-no-files-found: ignore
