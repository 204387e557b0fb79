# shellcheck shell=bash
# A temporary Redis server for a script. Source this file after lib.sh; do not execute it.

# Starts a server on a Unix socket in a new directory, $temp_directory, and exports REDIS_URL.
# The server is stopped and the directory removed when the script exits.
start_redis() {
    ensure_command redis-server redis-server redis
    temp_directory=$(mktemp -d)
    redis-server --port 0 --unixsocket "$temp_directory/redis.sock" \
        --dir "$temp_directory" --save '' >"$temp_directory/redis.log" &
    redis_pid=$!
    trap stop_redis EXIT
    export REDIS_URL="redis+unix://$temp_directory/redis.sock"

    until [ -S "$temp_directory/redis.sock" ]; do
        if ! kill -0 "$redis_pid" 2>/dev/null; then
            cat "$temp_directory/redis.log" >&2
            exit 1
        fi
        sleep 0.05
    done
}

stop_redis() {
    kill "$redis_pid" 2>/dev/null || true
    wait "$redis_pid" || true
    rm -rf "$temp_directory"
}
