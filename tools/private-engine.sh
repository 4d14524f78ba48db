# What private-podman and private-docker share. They source this, and define `set_up_engine`, which
# sets up their engine as PID 1 of the new namespaces.

SELF=$(realpath "$0") NAME=$(basename "$0")
usage() { sed -n '4,/^#$/s/^# *//p' "$SELF" >&2; exit 2; }

join_cgroups() {
  local dir
  while read -r _ dir; do echo $BASHPID >"$dir/cgroup.procs"; done <"$DIR/cgroups"
}

# One cgroup below our own in each hierarchy. The engine sees these as the roots.
create_cgroups() {
  local controllers path parent
  while IFS=: read -r _ controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}${path%/}
    [[ $controllers && -e $parent/cgroup.procs ]] || continue
    mkdir "$parent/$NAME-$$"
    echo "$controllers $parent/$NAME-$$"
    [[ $controllers != cpuset ]] || for file in cpuset.{cpus,mems}; do
      cat "$parent/$file" >"$parent/$NAME-$$/$file"
    done
  done <<<"$(</proc/self/cgroup)" >"$DIR/cgroups"
}

clean_up() {
  local dir
  [[ -z ${1:-} ]] || kill -KILL "$1" 2>/dev/null || true
  while read -r _ dir; do
    for _ in {1..100}; do find "$dir" -depth -type d -delete 2>/dev/null && break || sleep 0.1; done
  done <"$DIR/cgroups"
  rm -f "$DIR"/{cgroups,pid}
}

# Hide the machine's sockets, cgroups and images. These mounts are private to the new namespaces.
mount_private_dirs() {
  local controllers dir
  umount -R /sys
  mount -n -t sysfs -o ro sysfs /sys
  for dir in /run /dev/shm /sys/fs/cgroup; do mount -n -t tmpfs tmpfs $dir; done
  while read -r controllers _; do
    dir=/sys/fs/cgroup/${controllers#name=}
    mkdir "$dir"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$dir"
  done <"$DIR/cgroups"
  for dir in /var/lib /var/cache /var/tmp; do mkdir -p "$DIR$dir" && mount --bind "$DIR$dir" $dir; done
  mount --make-rshared /
  ip link set lo up
}

hide_processes() { exec unshare --pid --mount-proc --kill-child bash -c '"$@" <&0 & wait $!' - "$@"; }

# Handles `run`, `enter` and `remote`. For `remote`, the caller handles `_remote` before this.
main() {
  local namespaces=(--net --mount --pid --ipc --uts --cgroup) init
  case $1 in
    run)
      [[ $EUID == 0 && -d /sys/fs/cgroup/memory ]] || { echo "$NAME needs root and cgroup v1" >&2; exit 1; }
      mkdir -p "$DIR"
      trap 'clean_up ${!:-}' EXIT
      create_cgroups
      { join_cgroups; exec unshare "${namespaces[@]}" --mount-proc --kill-child "$SELF" _init "$DIR" "${@:3}"; } <&0 &
      echo $! >"$DIR/pid"
      wait $! ;;
    enter)
      read -r init _ <"/proc/$(<"$DIR/pid")/task/$(<"$DIR/pid")/children" || [[ $init ]]
      join_cgroups
      exec nsenter --target "$init" "${namespaces[@]}" env -C "$PWD" "${@:3}" ;;
    remote) exec "$SELF" enter "$DIR" "$SELF" _remote "$DIR" "${@:3}" ;;
    _init)
      [[ $$ == 1 ]] || usage
      mount_private_dirs
      set_up_engine
      "${@:3}" <&0 & # bash stays PID 1, to reap orphans
      wait $! ;;
    *) usage ;;
  esac
}
