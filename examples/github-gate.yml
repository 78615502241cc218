# Copy to .github/workflows/. It gates a pull request's kernels against its base branch,
# and adds the default branch's new commits to a history every night.
name: kernel gate
on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"

jobs:
  gate:
    # A runner of your own, with a GPU that nothing else uses. Do not offer one to pull requests from forks.
    runs-on: [self-hosted, gpu]
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # the merge commit, and its first parent, which is the base
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # with bakeoff among them
      - name: Gate
        run: >
          bakeoff gate kernels/cases.toml --plugin kernels/mine.py --variant mine
          --baseline git:HEAD^ --threshold 0.03 --accept kernels/accepted.toml
          --markdown "$GITHUB_STEP_SUMMARY" --junit "$RUNNER_TEMP/gate.xml"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: gate
          path: ${{ runner.temp }}/gate.xml

  history:
    runs-on: [self-hosted, gpu]
    if: github.event_name == 'schedule'
    concurrency: history
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # each commit is timed beside an old one
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      # The run file stays on the runner, outside the workspace. Replace v1.0 with the first commit that you care about.
      - name: Measure the new commits
        run: >
          bakeoff history kernels/cases.toml --plugin kernels/mine.py --variant mine
          --revisions v1.0..HEAD --threshold 0.03 --budget 3600 --fail-if-worse
          --out "$HOME/bakeoff/history.db"
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          bakeoff show "$HOME/bakeoff/history.db" --format markdown >> "$GITHUB_STEP_SUMMARY"
          bakeoff report "$HOME/bakeoff/history.db" --out "$RUNNER_TEMP/history.html"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: history
          path: ${{ runner.temp }}/history.html
