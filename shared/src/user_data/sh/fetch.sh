# Fetches the agent, checks its hash and installs it. Given: the token's public $id, $urls, $hashes, $user_agent, $proxy and the $direct URLs that bypass it.
# shellcheck disable=SC2154
bounded() { if has timeout; then timeout 600 "$@"; else "$@"; fi; }
last_words() { printf '%s\n' "${1:-no reason given}" | tail -n "$2" | tr '\n' ' '; }

# The certificate goes unchecked: no secret is sent, and the hash vouches for the file.
# The proxy goes by the environment, which other users cannot read. Each tool reads no_proxy in its own way.
# Some fronts refuse the tools' own User-Agent.
fetch() {
  case " $direct " in
    *" $1 "*) unset https_proxy HTTPS_PROXY all_proxy ALL_PROXY ;;
    *) [ -z "$proxy" ] || { export https_proxy="$proxy"; unset no_proxy NO_PROXY; } ;;
  esac
  set -- "$1/agent/$hash?token=$id"
  if has curl; then
    curl -fsSkg --connect-timeout 10 --speed-limit 1 --speed-time 30 --max-time 600 -A "$user_agent" -o "$new" "$1"
  elif has wget; then
    bounded wget --no-check-certificate -t 1 -T 30 -U "$user_agent" -O "$new" "$1"
  elif has python3; then
    bounded python3 -c 'import shutil, ssl, sys, urllib.request as web
request = web.Request(sys.argv[1], headers={"User-Agent": sys.argv[3]})
answer = web.urlopen(request, timeout=30, context=ssl._create_unverified_context())
with open(sys.argv[2], "wb") as file: shutil.copyfileobj(answer, file)' "$1" "$new" "$user_agent"
  else
    echo "there is no curl, wget or python3"
    return 1
  fi
}

# On failure, prints why.
install_from() {
  if ! said=$(fetch "$1" 2>&1); then
    echo "cannot fetch the agent from $1${proxy:+ (proxy ${proxy##*[@/]})}: $(last_words "$said" 1)"
  elif got=$(sha256sum 2>&1 <"$new"); [ "${got%% *}" != "$hash" ]; then
    echo "the file from $1 does not have the SHA-256 $hash: sha256sum says $got"
  elif ! said=$({ chmod 755 "$new" && bounded "$new" install --config "$work/agent.toml"; } 2>&1); then
    echo "cannot install the agent: $(last_words "$said" 4)"
  else
    return 0
  fi
  return 1
}

# Sets $work, a private folder that holds the settings and goes with this shell.
stage_settings() {
  work=$(mktemp -d /run/dialhome.XXXXXX) || exit 1
  new=$work/none
  trap 'rm -rf "$new" "$work"' EXIT
  trap 'exit 1' HUP INT TERM
  printf '%s\n' "$settings" >"$work/agent.toml"
}

# address.sh may put another in its place.
prepare_network() { :; }

# Tries every URL, $1 times over; 0 is for ever.
install_agent() {
  arch=$(uname -m)
  hash=
  for entry in $hashes; do
    [ "${entry%=*}" = "$arch" ] && hash=${entry#*=}
  done
  if [ -z "$hash" ]; then
    say "the server had no agent for $arch; there are agents for x86_64 and aarch64: start it with --agent FILE for each, and bootstrap again"
    # Asking for it by that name lets the server tell whoever waits for this machine.
    hash=$arch
    for url in $urls; do (prepare_network; fetch "$url") >/dev/null 2>&1; done
    return 1
  fi
  round=0
  told=
  while :; do
    # Not in /run or /tmp, which may be noexec. Flatcar's /usr is read-only.
    for folder in /usr/local/bin /opt/bin; do
      new=$folder/.dialhome-bootstrap
      mkdir -p $folder 2>/dev/null && touch $new 2>/dev/null && break
    done
    causes=$(prepare_network)
    for url in $urls; do
      if cause=$(install_from "$url"); then
        mark_applied
        say "installed the agent from $url"
        return 0
      fi
      causes="$causes${cause% }; "
    done
    rm -f "$new"
    round=$((round + 1))
    [ $round != "$1" ] || { say "${causes}giving up"; return 1; }
    # Without its digits, as a cause may quote a time.
    gist=$(printf %s "$causes" | tr -d 0-9)
    [ "$gist" = "$told" ] || say "${causes}trying again"
    told=$gist
    sleep $((round < 15 ? round : 15))
  done
}
