# shellcheck shell=bash
# Where the rig keeps things. Sourced by tests/run and by each installer.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pipit
mkdir -p "$cache/stamps"

export CARGO_TARGET_DIR=$cache/target
export ZIG_GLOBAL_CACHE_DIR=$cache/zig
export RUFF_CACHE_DIR=$cache/ruff
export MYPY_CACHE_DIR=$cache/mypy
export PYTHONPYCACHEPREFIX=$cache/pycache
export PYTHONPATH=$root/tests
export PATH=$cache/venv/bin:$PATH:/usr/sbin:/sbin

# once NAME INPUT...: runs install_NAME unless it has already succeeded on these very input files.
once() {
    local name=$1 stamp=$cache/stamps/$1 digest
    shift
    digest=$(cat "$@" | sha256sum)
    (
        flock 9
        if [[ ! -f $stamp || $(<"$stamp") != "$digest" ]]; then
            echo "installing $name" >&2
            rm -f "$stamp"
            "install_$name" 9>&-
            echo "$digest" >"$stamp"
        fi
    ) 9>"$stamp.lock"
}
