# A tag vX.Y.Z builds and tests both architectures, and publishes them.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  x86_64:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The tests are written for Debian 12, and its glibc is the oldest that the packages then need.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      # Overlays cannot stand on the container's own overlay.
      volumes: ["/tmp"]
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests build each earlier release.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .github/prepare-container gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - name: Package
        run: |
          rustup target add aarch64-unknown-linux-gnu
          scripts/package
      # GitHub sets CI=true, under which a skipped test fails.
      - name: Test
        run: |
          DIALHOME_BIN=target/release scripts/test e2e
          DIALHOME_DIST=dist scripts/test unit model packaging vm platforms
      - uses: actions/upload-artifact@v4
        with:
          name: x86_64
          path: dist
          if-no-files-found: error

  # It takes the agents from above, so that every server hands out the same two files.
  aarch64:
    needs: x86_64
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 120
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      volumes: ["/tmp"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v4
        with:
          name: x86_64
          path: target/x86_64-dist
      - run: .github/prepare-container
      - name: Build
        run: |
          cargo build --locked --release -p dialhome-server -p dialhome
          cargo build --locked --workspace --bin dialhome-manuals
          install -D -t target/programs target/release/dialhome target/release/dialhome-server target/debug/dialhome-manuals
          install target/x86_64-dist/dialhome-agent-linux-aarch64 target/programs/dialhome-agent
      - name: Test
        run: |
          DIALHOME_BIN=target/programs scripts/test e2e packaging
          scripts/test unit model
      - name: Add the other agent, and package
        run: |
          install target/x86_64-dist/dialhome-agent-linux-x86_64 target/programs
          scripts/package --binaries target/programs
      - uses: actions/upload-artifact@v4
        with:
          name: aarch64
          path: dist
          if-no-files-found: error

  publish:
    needs: aarch64
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Gather the files
        run: scripts/gather-release built/x86_64 built/aarch64 release
      - name: Publish the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/dialhome-server:${GITHUB_REF_NAME#v}
          podman manifest create both
          for archive in release/*.oci.tar; do podman manifest add both "oci-archive:$archive"; done
          podman login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          podman manifest push --all both "docker://$image"
      - name: Publish the files
        run: |
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" release/*
