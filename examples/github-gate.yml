# Copy to .github/workflows/. It gates a pull request's kernels against its base branch.
name: kernel gate
on: pull_request

jobs:
  gate:
    # A runner of your own, with a GPU that nothing else uses. Do not offer one to pull requests from forks.
    runs-on: [self-hosted, gpu]
    if: github.event.pull_request.head.repo.full_name == github.repository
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
