name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_TERM_COLOR: always

jobs:
  checks:
    name: Lints, tests and CouchDB 3.5
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run --docker 3.5

  platforms:
    name: Build and test on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      # Those need root or strace, and run in the job above.
      - run: cargo test --locked --workspace -- --skip row_74 --skip row_75 --skip row_76 --skip row_84_without_locks
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: livesync-${{ matrix.os }}
          path: target/dist/*.tar.gz
