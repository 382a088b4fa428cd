#!/bin/sh
# Retires the nodes in $NAMES, one at a time. With --all, the whole stack is going.
set -euf

# Prints nothing for a node that is not there.
status_of() {
  found=$(dialhome nodes "$1" --json) || return
  printf '%s\n' "$found" | grep -o '"status": *"[a-z]*"' | head -n 1 | cut -d'"' -f4
}

# An agent pauses for up to 30 s between dials. A machine that stays away for longer is about to be destroyed anyway.
retire() {
  if [ "$2" = online ] || { [ "$2" = offline ] && dialhome wait "$1" --timeout 35s 2>/dev/null; }; then
    dialhome node retire "$1" --start-within 2m
  else
    dialhome node retire "$1" --gone --start-within 2m
  fi
}

# Terraform cannot tie one node to one machine, so destroying a machine by name takes every node along.
if [ "${1:-}" = --all ] && [ -z "${DIALHOME_RETIRE_ALL:-}" ] &&
  { tr '\0' ' ' <"/proc/$PPID/cmdline" && echo "${TF_CLI_ARGS:-} ${TF_CLI_ARGS_destroy:-}"; } | grep -qE -- '(^| )--?(target|exclude)'; then
  echo "This targeted destroy would retire all of $NAMES. To drop one, take it out of the module's nodes and apply." \
    "To go on, set DIALHOME_RETIRE_ALL=yes." >&2
  exit 1
fi

# Two members that leave at once may each count on the other.
exec 9<"$0"
flock 9
for name in $NAMES; do
  status=$(status_of "$name")
  [ -n "$status" ] || continue
  code=0
  retire "$name" "$status" || code=$?
  [ $code != 0 ] || continue
  # Any other code is trouble with the server or the key.
  if [ "${1:-}" != --all ] || [ $code != 1 ]; then
    echo "$name has not left, so its machine stays. Fix the cause and try again, or skip its on_leave: dialhome node remove $name" >&2
    exit 1
  fi
  # The last member of a cluster can never leave it.
  echo "warning: $name could not be retired, for the cause above; it is removed even so, as the whole stack is going" >&2
  dialhome node remove "$name"
done
