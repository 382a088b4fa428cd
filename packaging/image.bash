# Writes the server's container image as an OCI archive, with tar alone. Part of scripts/package.
# shellcheck shell=bash disable=SC2154

# The usual ID of the user in an image that has no distribution.
image_user=65532
image_data=var/lib/dialhome-server

lay_out_image() {
  local root=$1 linked=("$ready/dialhome-server-linux-$host" "$ready/dialhome-linux-$host") library notice
  lay_out_server "${linked[0]}" "$root"
  install "${linked[1]}" "$root/usr/bin/dialhome"
  while read -r library; do
    install -D "$library" "$root$library"
    # Before version 2.34, glibc loads these to look a name up.
    [[ $library != */libc.so.* ]] || install -t "$root${library%/*}" "${library%/*}"/lib{nss_files,nss_dns,resolv}.so.[0-9]
  done < <(ldd "${linked[@]}" | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sort -u)
  for notice in /usr/share/doc/{libc6,libgcc-s1,ca-certificates}/copyright; do
    [ ! -f "$notice" ] || put "$notice" "$root$notice"
  done
  # Not this machine's own bundle, to which its owner may have added private CAs.
  local authorities=(/usr/share/ca-certificates/mozilla/*.crt)
  if [ ${#authorities[@]} -gt 0 ]; then
    awk 1 "${authorities[@]}" | put /dev/stdin "$root/etc/ssl/certs/ca-certificates.crt"
  else
    say "warning: the image has no public CAs, which webhooks need; build it where Debian's ca-certificates is installed"
  fi
  echo "dialhome-server:x:$image_user:$image_user::/$image_data:/nonexistent" | put /dev/stdin "$root/etc/passwd"
  echo "dialhome-server:x:$image_user:" >"$root/etc/group"
  echo "hosts: files dns" >"$root/etc/nsswitch.conf"
  install -d -m 1777 "$root/tmp"
  install -d -m 700 "$root/$image_data"
}

digest_of() { sha256sum | cut -d' ' -f1; }

# Moves the file into the archive's folder, and prints the fields that describe it.
# usage: add_blob ARCHIVE FILE TYPE
add_blob() {
  local digest
  digest=$(digest_of <"$2")
  printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' "$3" "$digest" "$(stat -c %s "$2")"
  mv "$2" "$1/blobs/sha256/$digest"
}

make_image() {
  local root=$work/image archive=$work/archive tag=${version/\~/-} created arch layer config manifest
  local name=localhost/dialhome-server:$tag
  local tar=(tar --sort=name --mtime="@$SOURCE_DATE_EPOCH" --numeric-owner --format=gnu)
  created=$(date -ud "@$SOURCE_DATE_EPOCH" +%FT%TZ)
  arch=${host/x86_64/amd64} arch=${arch/aarch64/arm64}
  mkdir -p "$archive/blobs/sha256"
  lay_out_image "$root"
  "${tar[@]}" --create --file "$work/layer" --directory "$root" --owner=0 --group=0 --exclude="./$image_data" .
  # A new volume takes this folder's owner.
  "${tar[@]}" --append --file "$work/layer" --directory "$root" --owner=$image_user --group=$image_user "./$image_data"
  cat >"$work/config" <<END
{
  "created": "$created", "architecture": "$arch", "os": "linux",
  "config": {
    "User": "$image_user:$image_user",
    "Entrypoint": ["/usr/bin/dialhome-server"], "Cmd": ["serve"],
    "Env": ["PATH=/usr/bin", "DIALHOME_DATA_DIR=/$image_data", "DIALHOME_CONFIG=/$image_data/admin.toml", "DIALHOME_IN_CONTAINER=true"],
    "ExposedPorts": { "8443/tcp": {} }, "Volumes": { "/$image_data": {} }, "StopSignal": "SIGTERM",
    "Healthcheck": {
      "Test": ["CMD", "/usr/bin/dialhome-server", "health"],
      "Interval": 10000000000, "Timeout": 5000000000, "StartPeriod": 60000000000, "Retries": 3
    },
    "Labels": { "org.opencontainers.image.title": "dialhome-server", "org.opencontainers.image.version": "$tag" }
  },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$(digest_of <"$work/layer")"] },
  "history": [{ "created": "$created", "created_by": "scripts/package" }]
}
END
  gzip -6n "$work/layer"
  # Docker reads this, unless it keeps its images in containerd.
  printf '[{ "Config": "blobs/sha256/%s", "RepoTags": ["%s"], "Layers": ["blobs/sha256/%s"] }]\n' \
    "$(digest_of <"$work/config")" "$name" "$(digest_of <"$work/layer.gz")" >"$archive/manifest.json"
  layer=$(add_blob "$archive" "$work/layer.gz" layer.v1.tar+gzip)
  config=$(add_blob "$archive" "$work/config" config.v1+json)
  printf '{ "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": { %s }, "layers": [{ %s }] }\n' \
    "$config" "$layer" >"$work/manifest"
  manifest=$(add_blob "$archive" "$work/manifest" manifest.v1+json)
  cat >"$archive/index.json" <<END
{
  "schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json",
  "manifests": [{
    $manifest, "platform": { "architecture": "$arch", "os": "linux" },
    "annotations": { "org.opencontainers.image.ref.name": "$name", "io.containerd.image.name": "$name" }
  }]
}
END
  echo '{ "imageLayoutVersion": "1.0.0" }' >"$archive/oci-layout"
  "${tar[@]}" --create --file "$ready/dialhome-server-$tag.oci.tar" --directory "$archive" --owner=0 --group=0 \
    oci-layout index.json manifest.json blobs
}
