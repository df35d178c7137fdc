# A tag vX.Y.Z pushes the image to the repository's registry, and drafts a release with the binaries, the image archives
# and the chart. Started by hand, it only builds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest supported Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - name: Build the binary and the image
        run: |
          # The oldest glibc that the image can use, so that the binaries run on the most systems.
          docker run --detach --name builder --volume "$PWD:/src" --workdir /src \
            --volume "$(rustc --print sysroot):/opt/rust:ro" --env PATH=/opt/rust/bin:/usr/sbin:/usr/bin:/sbin:/bin \
            ubuntu:22.04 sleep infinity
          docker exec builder sh -c 'apt-get update -qq && apt-get install -y -qq build-essential ca-certificates'
          mkdir dist
          docker exec builder cargo build --release --locked --package navarch
          tag=v$(target/release/navarch version -o json | jq -r .version)
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$GITHUB_REF_NAME" != "$tag" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml says $tag"
            exit 1
          fi
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$tag
          docker exec builder cargo xtask image --binary target/release/navarch --name "$image" \
            --output "dist/navarch-image-$ARCHITECTURE.tar"
          tar -czf "dist/navarch-linux-$ARCHITECTURE.tar.gz" LICENSE -C target/release navarch
          docker load --input "dist/navarch-image-$ARCHITECTURE.tar"
          docker run --rm --read-only "$image" version
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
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
          path: dist
          merge-multiple: true
      - name: Push one image for both architectures
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            skopeo copy "oci-archive:dist/navarch-image-$architecture.tar" "docker://$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Draft the release
        run: |
          helm package charts/navarch --destination dist
          cd dist
          sha256sum navarch* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
