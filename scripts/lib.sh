# shellcheck shell=bash
# Functions shared by the scripts in this directory. Source this file; do not execute it.

readonly MIN_JAVA_VERSION=25
readonly MIN_MAVEN_VERSION=3.10

# ensure_command <command> <apt package> <Homebrew formula>
# Installs the command if it is missing, and exits if that fails.
ensure_command() {
    local command=$1 package=$2 formula=$3
    install_if_missing "$command" "$package" "$formula"
    command -v "$command" >/dev/null && return

    echo "$command is required and could not be installed. Add it to the PATH and rerun this script" \
        "(apt: $package, Homebrew: $formula)." >&2
    exit 1
}

# Installs redis-server, unless LOCK_TEST_SERVER names another server binary.
ensure_test_server() {
    [ -n "${LOCK_TEST_SERVER:-}" ] || ensure_command redis-server redis-server redis
}

# Installs a JDK and Maven if they are missing, and exits unless both have the minimum version.
ensure_java_toolchain() {
    install_if_missing javac "openjdk-$MIN_JAVA_VERSION-jdk-headless" openjdk
    require_version javac "$MIN_JAVA_VERSION" https://adoptium.net
    require_version java "$MIN_JAVA_VERSION" https://adoptium.net

    # No apt package: Debian's Maven is older than MIN_MAVEN_VERSION.
    install_if_missing mvn "" maven
    require_version mvn "$MIN_MAVEN_VERSION" https://maven.apache.org
}

# require_version <command> <minimum version> <download URL>
# Exits unless the first version number in the output of `<command> --version` is at least the minimum.
require_version() {
    local command=$1 min_version=$2 url=$3 version=none
    local version_pattern=' ([0-9]+(\.[0-9]+)*)'
    if [[ $("$command" --version 2>/dev/null) =~ $version_pattern ]]; then
        version=${BASH_REMATCH[1]}
        printf '%s\n' "$min_version" "$version" | sort --version-sort --check=quiet && return
    fi

    echo "$command $min_version or later is required, found $version." \
        "Install it from $url, put it first on the PATH and rerun this script." >&2
    exit 1
}

# install_if_missing <command> <apt package, or ""> <Homebrew formula>
# Ignores installation errors: the caller checks the command afterwards.
install_if_missing() {
    local command=$1 package=$2 formula=$3
    command -v "$command" >/dev/null && return

    if [ -n "$package" ] && command -v apt-get >/dev/null; then
        echo "$command is missing: installing $package with apt." >&2
        install_apt_package "$package" >&2 || true
    elif command -v brew >/dev/null; then
        echo "$command is missing: installing $formula with Homebrew." >&2
        brew install "$formula" >&2 || true
        # Homebrew does not link keg-only formulae, such as openjdk, into the PATH.
        PATH="$(brew --prefix "$formula")/bin:$PATH"
    fi
}

install_apt_package() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" -eq 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$1" || return

    # Debian starts the service on installation, but the scripts start their own servers.
    if [ "$1" = redis-server ] && [ -d /run/systemd/system ]; then
        echo "Disabling the redis-server service that the package started."
        "${as_root[@]}" systemctl disable --now redis-server
    fi
}

# The tests open many sockets concurrently, and macOS's default limit is 256 file descriptors.
raise_open_file_limit() {
    local min_limit=10240
    if [ "$(ulimit -n)" != unlimited ] && [ "$(ulimit -n)" -lt "$min_limit" ]; then
        ulimit -n "$min_limit" || true
    fi
}
