# A tag vX.Y.Z pushes the signed image to the repository's registry, and drafts a release with the binaries, the image
# archives, the chart, the bills of materials and their signed checksums. Started by hand, it only builds.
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
    timeout-minutes: 90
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
          # This one uses its machine's glibc, and so every way of looking names up that the machine has.
          tar -czf "dist/navarch-linux-$ARCHITECTURE.tar.gz" LICENSE -C target/release navarch
          # This links navarch again, statically.
          docker exec builder cargo xtask image --name "$image" --output "dist/navarch-image-$ARCHITECTURE.tar"
          docker load --input "dist/navarch-image-$ARCHITECTURE.tar"
          docker run --rm --read-only "$image" version
      - name: Write the bill of materials
        run: |
          cargo install --locked cargo-cyclonedx@0.5.10
          cargo cyclonedx --format json --spec-version 1.5
          # The image's binary holds the builder's glibc, which cargo does not know of.
          glibc=$(docker exec builder dpkg-query --show --showformat "\${Version}" libc6)
          jq --arg version "$glibc" '.components += [{
            type: "library", name: "libc6", version: $version, description: "Linked into the binary of the image",
            purl: "pkg:deb/ubuntu/libc6@\($version)?distro=ubuntu-22.04", licenses: [{expression: "LGPL-2.1-or-later"}]
          }]' crates/navarch/navarch.cdx.json >"dist/navarch-$ARCHITECTURE.cdx.json"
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
      # For a signing certificate that names this workflow.
      id-token: write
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
      - uses: sigstore/cosign-installer@v3
      - name: Push and sign one image for both architectures
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            skopeo copy "oci-archive:dist/navarch-image-$architecture.tar" "docker://$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          digest=$(docker buildx imagetools inspect "$image" --format '{{json .Manifest}}' | jq -er .digest)
          cosign sign --yes --recursive "${image%:*}@$digest"
      - name: Draft the release
        run: |
          helm package charts/navarch --destination dist
          cd dist
          sha256sum navarch* >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
          cosign verify-blob --bundle SHA256SUMS.bundle --certificate-identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF" \
            --certificate-oidc-issuer https://token.actions.githubusercontent.com SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
