name: cpu

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", jax: "jax==0.10.2" }
          - { python: "3.12", jax: "jax==0.11.2", only_check: true }
          - { python: "3.12", jax: "jax" }
    env:
      JAX: ${{ matrix.jax }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make lint
        if: matrix.python == '3.11'
      - run: make test-all
        if: ${{ !matrix.only_check }}
      - run: make lower
        if: ${{ !matrix.only_check }}
      - run: make check ARGS="--report report.json --junit report.xml --html report.html"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report-${{ matrix.jax }}
          path: report.*
