# Builds makeway's own wheels, with its kernels. One serves every Python and every CPU of its kind.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install cibuildwheel
      - run: python -m cibuildwheel --output-dir wheels
      - run: python scripts/install_llama.py --prebuilt
      - run: python -m pip install -c constraints.txt wheels/*.whl
        shell: bash
      - run: python scripts/check_wheel.py wheels/*.whl
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: wheels/*.whl
