name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/groundcap
            ~/.cache/huggingface
            ~/.cargo/registry
          key: downloads-${{ hashFiles('Cargo.lock', 'scripts/wheels/**', 'scripts/lib/cuda.sh') }}
      # Ubuntu blocks unprivileged user namespaces, which isolate the tests' ROS traffic and MPI ranks.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # Ubuntu's MPICH package starts every process as a single-rank job.
      - uses: mpi4py/setup-mpi@v1
        with:
          mpi: mpich
      - run: rustup default 1.100.1 && rustup component add clippy rustfmt
      - run: .ci/run

  licences:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check licenses sources
