#!/bin/sh
# Builds the release into dist/, or into DIST: an archive for each OS/ARCH given, a .deb for each that is
# Linux, and their SHA-256 sums.
set -eu
umask 022
cd "$(dirname "$0")/.."

command -v dpkg-deb >/dev/null || { echo "dist: the .deb needs dpkg-deb; on macOS, run: brew install dpkg" >&2; exit 1; }
out=${DIST:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/made"

# The binary holds these modules' code, and their licences ask that their text goes with it.
licences() {
	{
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/siding | sort -u
	} | while read -r module dir; do
		printf '\n======== %s\n\n' "$module"
		find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
	done
}

# deb TREE: the package of an archive's files.
deb() {
	root=$work/deb-$GOARCH
	doc=$root/usr/share/doc/siding
	mkdir -p "$root/DEBIAN" "$root/usr/bin" "$root/usr/sbin" "$root/lib/systemd/system" "$root/etc/default" "$doc"
	cp "$1/siding" "$root/usr/bin"
	cp -R "$1"/*.md "$1/docs" "$1/examples" "$1/deploy" "$1/THIRD-PARTY-LICENSES" "$doc"
	cp LICENSE "$doc/copyright"
	cp deploy/*.service "$root/lib/systemd/system"
	install -m 755 deploy/deb/sidingctl "$root/usr/sbin"
	install -m 600 deploy/deb/environment "$root/etc/default/siding"
	install -m 755 deploy/deb/postinst deploy/deb/prerm deploy/deb/postrm "$root/DEBIAN"
	echo /etc/default/siding >"$root/DEBIAN/conffiles"
	{
		# A tilde sorts before the release, as Go's hyphen does.
		echo "Version: $(echo "$version" | tr - '~')"
		echo "Architecture: $GOARCH"
		echo "Installed-Size: $(du -sk "$root" | cut -f 1)"
		cat deploy/deb/control
	} >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$work/made/siding_${version}_$GOARCH.deb" >/dev/null
}

for platform; do
	export CGO_ENABLED=0 GOOS="${platform%/*}" GOARCH="${platform#*/}"
	go build -trimpath -ldflags '-s -w' -o "$work/siding" ./cmd/siding
	version=$(go version -m "$work/siding" | awk '$1 == "mod" { print substr($3, 2) }')
	case $version in [0-9]*) ;; *) echo "dist: the version comes from git; build in a clone" >&2; exit 1 ;; esac
	name=siding_${version}_${GOOS}_$GOARCH
	mkdir "$work/$name"
	mv "$work/siding" "$work/$name"
	# Only what is committed, so that nothing left over from a trial run is shipped.
	git archive -o "$work/files.tar" HEAD README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples deploy/grafana.json 'deploy/*.service' scripts/setup.sh
	tar -C "$work/$name" -xf "$work/files.tar" --no-same-permissions
	licences >"$work/$name/THIRD-PARTY-LICENSES"
	tar -C "$work" --owner=0 --group=0 -czf "$work/made/$name.tar.gz" "$name"
	[ "$GOOS" != linux ] || deb "$work/$name"
done

(cd "$work/made" && sha256sum siding_*) >"$out/SHA256SUMS"
mv "$work/made"/* "$out"
cat "$out/SHA256SUMS"
