name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # The runner has no GPU: Vulkan and wgpu run on lavapipe, and CUDA on the emulated driver.
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the toolchain of rust-toolchain.toml
        run: rustup toolchain install
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Cache the tools and models
        uses: actions/cache@v4
        with:
          path: ~/.cache/streamloom-tools
          key: tools-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('xtask/src/tools/*.rs', 'tests/python/zoo*.py', 'tests/python/networks.py') }}
      - run: .ci/run
