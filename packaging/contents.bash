# What each package holds, and where. Part of scripts/package.
# shellcheck shell=bash disable=SC2154

put() { install -D -m 644 "$1" "$2"; }

lay_out() {
  local name=$1 program=$2 format=$3 root=$4
  # Debian 11's tools look for units only in /lib, which later releases link to /usr/lib.
  local units=$root/usr/lib/systemd/system
  [ "$format" = rpm ] || units=$root/lib/systemd/system
  mkdir -p "$root/usr/bin"
  case $name in
    dialhome) install "$program" "$root/usr/bin/$name" ;;
    dialhome-agent)
      install "$program" "$root/usr/bin/$name"
      sed 's,/usr/local/bin/dialhome-agent,/usr/bin/dialhome-agent,g' "agent/src/commands/$name.service" |
        put /dev/stdin "$units/$name.service"
      put "packaging/$name/needrestart.conf" "$root/etc/needrestart/conf.d/$name.conf"
      mkdir "$root/etc/dialhome"
      ;;
    dialhome-server)
      lay_out_server "$program" "$root"
      put "packaging/$name/$name.service" "$units/$name.service"
      ;;
  esac
  lay_out_manuals "$name" "$format" "$root/usr/share"
}

# The server hands out the agents that lie beside it, and they must not be on the PATH.
lay_out_server() {
  local program=$1 root=$2 name=dialhome-server
  install -D "$program" "$root/usr/lib/$name/$name"
  install "$ready"/dialhome-agent-linux-* "$root/usr/lib/$name"
  mkdir -p "$root/usr/bin"
  ln -s "../lib/$name/$name" "$root/usr/bin/$name"
}

lay_out_manuals() {
  local name=$1 format=$2 share=$3
  local from=$work/manuals/$name zsh=site-functions
  [ "$format" = rpm ] || zsh=vendor-completions
  install -D -m 644 -t "$share/man/man1" "$from"/man/*
  gzip -9n "$share"/man/man1/*
  put "$from/completions/$name.bash" "$share/bash-completion/completions/$name"
  put "$from/completions/$name.fish" "$share/fish/vendor_completions.d/$name.fish"
  put "$from/completions/_$name" "$share/zsh/$zsh/_$name"
  install -D -m 644 -t "$share/doc/$name" README.md
  install -D -m 644 -t "$share/doc/$name/docs" docs/*.md
}
