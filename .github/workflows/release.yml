# Builds a wheel and an archive for each platform, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --out wheels
      - name: Try the wheel, and pack its binary
        run: |
          pip install --no-index --target installed wheels/*.whl
          mkdir -p dist syncql/completions
          cp wheels/*.whl dist
          cp installed/bin/syncql* README.md CHANGELOG.md LICENSE-* syncql
          syncql/syncql samples/limits.sql
          syncql/syncql --generate man > syncql/syncql.1
          for shell in bash zsh fish powershell; do
            syncql/syncql --generate "$shell" > "syncql/completions/syncql.$shell"
          done
          tar -czf "dist/syncql-$RUNNER_OS-$RUNNER_ARCH.tar.gz" syncql
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
