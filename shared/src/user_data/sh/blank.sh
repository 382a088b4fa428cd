# Takes the user-data out of the guestinfo key $place, which any user may be able to read. cloud-init could do
# that as it reads it, but then a machine that reboots before it has the agent has nothing left to start from.
# Given: $patience, the seconds for which cloud-init may still need it for the user's own parts.
# shellcheck disable=SC2154
ask_host() { vmware-rpctool "$1" 2>/dev/null || vmtoolsd --cmd "$1" 2>/dev/null; }
given=$(ask_host "info-get $place")

blank_user_data() {
  [ -n "$given" ] || return 0
  until [ "$patience" -le 0 ] || [ -e /run/cloud-init/result.json ]; do
    patience=$((patience - 2))
    sleep 2
  done
  sync
  # What has been put there since is for the next boot.
  now=$(ask_host "info-get $place") && [ "$now" != "$given" ] && return 0
  case $place in
    *.ovfEnv) ask_host "info-set $place $(printf %s "$given" | sed 's/\(key="user-data" [a-z]*:value="\)[^"]*/\1/')" ;;
    *) ask_host "info-set $place ---" && ask_host "info-set $place.encoding  " ;;
  esac >/dev/null || say "cannot erase $place, so the machine's users may be able to read the user-data"
}
