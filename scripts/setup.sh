#!/bin/sh
# Installs what a make target needs, if it is missing. It starts no service, now or at boot.
#
#   setup.sh servers [debian|conda]   PostgreSQL, and Valkey or Redis
#   setup.sh mysql                    MySQL and MariaDB
#   setup.sh broker [debian|conda]    RabbitMQ
#   setup.sh browser                  Chromium, in which the console is tested
#   setup.sh clients                  the Redis clients that the proxy is tested with
#   setup.sh zookeeper                ZooKeeper and Java
#   setup.sh lint                     golangci-lint
#   setup.sh peers                    what the benchmarks compare Siding with
#   setup.sh iproute                  the ip command, with which the drill cuts its network
#   setup.sh path [debian|conda]      prints a PATH that finds all these
#   setup.sh python                   prints a Python that has the redis package
set -eu
umask 022
cd "$(dirname "$0")/.."

lint_version=2.12.2
clients=internal/proxy/testdata/clients

# internal/programs looks in the same places. Root's copy is outside its home directory because
# PostgreSQL has to run as another user.
home=${HOME:-}/.local/share/siding
[ "$(id -u)" != 0 ] || home=/opt/siding

have() { command -v "$1" >/dev/null 2>&1; }
fail() { echo "setup: $*" >&2; exit 1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

debian_postgres() {
	for server in /usr/lib/postgresql/*/bin/postgres; do
		[ ! -x "$server" ] || dirname "$server"
	done | sort -t/ -k5,5nr | head -n 1
}

search_path() {
	path=$PATH:/usr/sbin:$home/tools/bin
	case $1 in
	debian) path=$(debian_postgres):/usr/bin:$path ;;
	conda) path=$home/servers/bin:$home/rabbitmq/bin:$path ;;
	'') ;;
	*) fail "SERVERS is debian or conda, not $1" ;;
	esac
	! have brew || path=$path:$(brew --prefix)/opt/postgresql@18/bin
	echo "${path#:}"
}

# Each installer fails quietly when its package manager is not there, so that the next is tried.

from_conda() {
	prefix=$home/$1
	shift
	for manager in micromamba mamba conda; do
		have $manager || continue
		verb=create
		[ ! -d "$prefix/conda-meta" ] || verb=install
		echo "setup: installing $* from conda-forge into $prefix" >&2
		$manager $verb --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
		return
	done
	return 1
}

# Debian starts a service when it is installed, unless policy-rc.d forbids it, and at every boot, unless a
# preset does.
from_apt() (
	have apt-get || exit 1
	[ "$(id -u)" = 0 ] || have sudo || exit 1
	echo "setup: installing $* with apt-get" >&2
	policy=/usr/sbin/policy-rc.d
	preset=/run/systemd/system-preset/00-siding.preset
	made=$preset
	trap 'as_root rm -f $made' EXIT
	trap 'exit 1' HUP INT TERM
	as_root sh -c "mkdir -p ${preset%/*} && printf 'disable %s*\n' postgresql redis mariadb rabbitmq epmd nginx >$preset" || exit 1
	if [ ! -e $policy ]; then
		made="$made $policy"
		as_root sh -c "printf '#!/bin/sh\nexit 101\n' >$policy && chmod 755 $policy" || exit 1
	fi
	as_root apt-get update -qq >&2 || echo "setup: going on with the old package lists" >&2
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
)

from_brew() { have brew && brew install "$@" >&2; }

installed() { [ -x "$home/servers/bin/$1" ] || [ -x "/opt/siding/servers/bin/$1" ]; }

servers() {
	case $1 in
	debian)
		{ [ -n "$(debian_postgres)" ] && [ -x /usr/bin/redis-server ]; } || from_apt postgresql redis-server ||
			fail "as root, run: apt-get install postgresql redis-server"
		;;
	conda)
		{ installed postgres && installed valkey-server; } || from_conda servers postgresql=18 valkey-server=9 ||
			fail "SERVERS=conda needs micromamba, mamba or conda, and access to conda-forge"
		;;
	*)
		have postgres || [ -n "$(debian_postgres)" ] || installed postgres ||
			from_conda servers postgresql=18 || from_apt postgresql || from_brew postgresql@18 ||
			fail "install PostgreSQL 15 or later, and put the directory that holds \`postgres\` on PATH"
		have valkey-server || have redis-server || installed valkey-server ||
			from_conda servers valkey-server=9 || from_apt redis-server || from_brew valkey ||
			fail "install Valkey 8 or Redis 7.0 or later, and put \`valkey-server\` or \`redis-server\` on PATH"
		;;
	esac
}

mysql() {
	have mariadbd || from_apt mariadb-server mariadb-client || from_brew mariadb ||
		fail "install MariaDB 10.11 or later, and put \`mariadbd\` on PATH"
	[ -x "$home/mysql/bin/mysqld" ] || mysqld --version 2>/dev/null | grep -qv MariaDB ||
		from_conda mysql mysql-server=9 mysql-client=9 ||
		fail "install MySQL 8 or later and put \`mysqld\` on PATH, or install micromamba"
}

broker() {
	[ "$1" != conda ] || [ -x "$home/rabbitmq/bin/rabbitmq-server" ] || from_conda rabbitmq rabbitmq-server=4 ||
		fail "SERVERS=conda needs micromamba, mamba or conda, and access to conda-forge"
	have rabbitmq-server || [ -x "$home/rabbitmq/bin/rabbitmq-server" ] ||
		from_apt rabbitmq-server || from_conda rabbitmq rabbitmq-server=4 || from_brew rabbitmq ||
		fail "install RabbitMQ 3.10 or later, and put \`rabbitmq-server\` on PATH"
}

browser() { have chromium || from_apt chromium || fail "install Chromium, and put \`chromium\` on PATH"; }

python_with_redis() {
	for python in /usr/bin/python3 "$home/tools/bin/python3" python3; do
		if "$python" -c 'import redis' 2>/dev/null; then
			command -v "$python"
			return
		fi
	done
	return 1
}

clients() {
	python_with_redis >/dev/null || from_apt python3-redis || from_conda tools redis-py ||
		fail "install Python 3 with the redis package: pip install redis"
	have npm || from_conda tools nodejs || from_apt nodejs npm || from_brew node ||
		fail "install Node.js 18 or later, with npm"
	[ -f $clients/package-lock.json ] || return 0
	if ! cmp -s $clients/package-lock.json $clients/node_modules/.installed; then
		npm ci --prefix $clients --ignore-scripts --no-audit --no-fund >&2
		cp $clients/package-lock.json $clients/node_modules/.installed
	fi
}

zookeeper() {
	{ have java || from_apt default-jre-headless; } && { [ -f /usr/share/java/zookeeper.jar ] || from_apt libzookeeper-java; } ||
		fail "as root, run: apt-get install default-jre-headless libzookeeper-java"
}

lint() {
	have golangci-lint || from_conda tools golangci-lint=$lint_version ||
		GOBIN=$home/tools/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version
}

peers() {
	have duckdb || from_conda tools duckdb-cli || from_brew duckdb || fail "install DuckDB, and put \`duckdb\` on PATH"
	set -- nginx libnginx-mod-http-lua lua-nginx-redis wrk nutcracker
	[ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" = $# ] || from_apt "$@" ||
		fail "the benchmarks compare Siding with these Debian packages; as root, run: apt-get install $*"
}

iproute() { have ip || from_apt iproute2 || fail "the drill needs Linux, and the ip command of iproute2"; }

PATH=$(search_path "${2:-}")
case ${1:-} in
servers | broker) $1 "${2:-}" ;;
mysql | browser | clients | zookeeper | lint | peers | iproute) $1 ;;
path) echo "$PATH" ;;
python) python_with_redis ;;
*) fail "usage: setup.sh servers|mysql|broker|browser|clients|zookeeper|lint|peers|iproute|path|python" ;;
esac
