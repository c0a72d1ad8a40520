# A tag such as v0.3.0 builds the wheels, and drafts a release that holds them.
name: release

on:
  push:
    tags: ["v*"]

jobs:
  wheels:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    strategy:
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
        torch: ["2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
        exclude:  # torch 2.15 and later need Python 3.11.
          - { python: "3.10", torch: "2.15" }
          - { python: "3.10", torch: "2.16" }
    env:
      DIMWISE_CUDA: "ON"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make wheels PYTHON=python 'TORCH=torch~=${{ matrix.torch }}.0'
      - uses: actions/upload-artifact@v4
        with:
          name: python${{ matrix.python }}-torch${{ matrix.torch }}
          path: dist

  release:
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
      - run: mkdir dist && cp --update=none artifacts/*/* dist
      - run: test -f "dist/dimwise-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
