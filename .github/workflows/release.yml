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
        include:
          - { runner: ubuntu-24.04, other: aarch64, gcc: gcc-aarch64-linux-gnu, libc: libc6-dev-arm64-cross }
          - { runner: ubuntu-24.04-arm, other: x86_64, gcc: gcc-x86-64-linux-gnu, libc: libc6-dev-amd64-cross }
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          # The .deb's changelog lists the commits since the last tag.
          fetch-depth: 0
      - run: rustup toolchain install --profile minimal --target ${{ matrix.other }}-unknown-linux-gnu "$RUSTUP_TOOLCHAIN"
      - run: sudo apt-get update && sudo apt-get install -y ${{ matrix.gcc }} ${{ matrix.libc }} && pipx install uv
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
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      # This npm package has both architectures, and replaces those that have one.
      - run: packaging/npm dist
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft dist/*
        env:
          GH_TOKEN: ${{ github.token }}
