# shellcheck shell=bash
# What the scripts in tools/ share: where things are, and how to install what is missing.

# ROOT is a checkout, or an installation's share/twinroll. BUILD holds the program.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
BUILD=${TWINROLL_BUILD:-$ROOT/build}
[[ $BUILD == /* ]] || BUILD=$PWD/$BUILD
[[ -f $ROOT/CMakeLists.txt ]] || BUILD=${ROOT%/share/twinroll}/bin
CACHE=${TWINROLL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/twinroll}

# Debian and Ubuntu packages, by what needs them.
# shellcheck disable=SC2034 # the scripts use them
{
    BUILD_PACKAGES=(build-essential cmake ninja-build pkg-config
        libcjson-dev libcmocka-dev libcurl4-openssl-dev libmicrohttpd-dev libpcre2-dev libsqlite3-dev
        libutf8proc-dev libuv1-dev libyaml-dev zlib1g-dev)
    PYTHON_PACKAGES=(python3-venv ca-certificates)
    LINT_PACKAGES=(clang-tidy libomp-dev shellcheck)
    TEST_PACKAGES=(libopenmpi-dev openmpi-bin strace)
    FULL_TEST_PACKAGES=(zsh fish)
    ARM_PACKAGES=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
    BROWSER_PACKAGES=(chromium chromium-driver fonts-dejavu-core)
    SLURM_PACKAGES=(slurmctld slurmd slurm-client munge iproute2 procps)
    # For pytest: a file at a time in each process. Many tests mostly wait.
    SIDE_BY_SIDE=(--numprocesses=3 --dist=loadfile)
}

say() { echo "== $*" >&2; }

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

usage() {
    echo "usage: $*" >&2
    exit 2
}

has_commands() {
    local name
    for name; do command -v "$name" >/dev/null || return 1; done
}

# Whether what a package provides is here, however it was installed.
has_package() {
    case $1 in
    build-essential) has_commands cc c++ ;;
    ninja-build) has_commands ninja ;;
    libcjson-dev) pkg-config --exists libcjson ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    libsqlite3-dev) pkg-config --exists sqlite3 ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libpcre2-dev) pkg-config --exists libpcre2-8 ;;
    libutf8proc-dev) pkg-config --exists libutf8proc ;;
    libuv1-dev) pkg-config --exists libuv ;;
    libyaml-dev) pkg-config --exists yaml-0.1 ;;
    libopenmpi-dev) pkg-config --exists ompi ;;
    openmpi-bin) has_commands mpirun ;;
    gcc-aarch64-linux-gnu) has_commands aarch64-linux-gnu-gcc ;;
    qemu-user) has_commands qemu-aarch64 ;;
    chromium-driver) has_commands chromedriver ;;
    slurm-client) has_commands sbatch ;;
    iproute2) has_commands ip ;;
    procps) has_commands pgrep ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    ca-certificates | fonts-* | lib*)
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$1") == installed ]] ||
            ! has_commands dpkg-query
        ;;
    *) has_commands "$1" ;;
    esac 2>/dev/null
}

# Prints those of the given packages that are missing, on one line.
missing_packages() {
    local package missing=()
    for package; do has_package "$package" || missing+=("$package"); done
    echo "${missing[*]}"
}

install_packages() {
    local missing as_root=(env DEBIAN_FRONTEND=noninteractive)
    read -ra missing <<<"$(missing_packages "$@")"
    ((${#missing[@]})) || return 0
    has_commands apt-get || fail "install this system's equivalents of: ${missing[*]}"
    if ((EUID != 0)); then
        has_commands sudo || fail "ask root to run: apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    say "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
}

# python_environment NAME REQUIREMENTS: makes $CACHE/NAME, unless it holds just that text already.
python_environment() {
    local folder=$CACHE/$1 requirements=$2
    local record=$folder/installed-requirements.txt
    [[ -x $folder/bin/python && -f $record && $(<"$record") == "$requirements" ]] && return 0
    install_packages "${PYTHON_PACKAGES[@]}"
    say "Setting up Python packages in $folder"
    [[ -x $folder/bin/python && -x $folder/bin/pip ]] || python3 -m venv --clear "$folder"
    echo "$requirements" >"$record.new"
    # Packages that build from source may call a plain `python`, which Debian does not have.
    PATH=$folder/bin:$PATH python -m pip install --quiet --disable-pip-version-check -r "$record.new"
    mv "$record.new" "$record"
}

peers_environment() { python_environment peers "$(<"$ROOT/tests/requirements.txt")"; }

# Hugging Face's client alone, which is small.
hub_environment() { python_environment hub huggingface_hub==2.8.0; }
