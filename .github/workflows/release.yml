name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  licences:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny
      - run: cargo deny --locked check licenses

  packages:
    strategy:
      matrix:
        # The oldest there are, since a binary needs a glibc as new as its builder's.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: packaging/build dist
      - run: sudo dpkg --install dist/*.deb && packaging/try /usr/bin/toolgate
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [licences, packages]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft dist/*
        env:
          GH_TOKEN: ${{ github.token }}
