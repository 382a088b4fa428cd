# What a running machine does, while someone waits for the result.
# shellcheck disable=SC2154
fail() { say "$1"; exit 1; }
has_joined() { state=$("$agent" status 2>&1); case $state in *"not enrolled"*) false ;; *node:*) true ;; *) false ;; esac; }

[ "$(id -u)" = 0 ] || fail "this needs root; pipe it to: sudo sh"
[ -d /run/systemd/system ] || fail "systemd is not running here; have your init system start: dialhome-agent run"
stage_settings
if ! is_installed; then
  install_agent 3 || exit 1
  is_installed
elif has_joined; then
  report=$("$agent" doctor --config "$work/agent.toml" 2>&1) || {
    printf '%s\n' "$report" >&2
    fail "this machine has joined before, but cannot reach this server or is refused by it; nothing was changed. To join as a new node, first run: dialhome-agent seal"
  }
  say "this machine is a node of this server already; its settings stay, and the token is not spent"
else
  configure || exit 1
fi
systemctl start --no-block dialhome-agent.service

waited=0
until has_joined && "$agent" status >/dev/null 2>&1; do
  if [ $waited = 60 ]; then
    "$agent" doctor >&2
    fail "the agent is installed but has not joined in 60 s; it keeps trying. See: journalctl -u dialhome-agent"
  fi
  [ $waited != 3 ] || say "waiting for the agent to join"
  waited=$((waited + 1))
  sleep 1
done
say "joined"
printf '%s\n' "$state"
