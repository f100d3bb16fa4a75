# An access token lasts an hour, so each job signs in with a service account's key.
- uses: google-github-actions/auth@v3
  if: env.GOOGLE_CREDENTIALS != ''
  env:
    GOOGLE_CREDENTIALS: ${{ secrets.GOOGLE_CREDENTIALS }}
  with:
    credentials_json: ${{ env.GOOGLE_CREDENTIALS }}
- run: python -m pip install "anthropic[vertex]"
