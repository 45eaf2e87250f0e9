#!/bin/sh
# Installs pipit.deb from this partition, with no network, and then removes itself. After a power cut it runs again.
set -u

boot=$(dirname "$0")
export PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive

if output=$(dpkg --force-confold --install "$boot/pipit.deb" 2>&1); then
    is_installed=yes
    rm -f "$boot/pipit-install-failed.txt"
else
    is_installed=
    printf 'Failed: pipit.deb could not be installed.\n\n%s\n' "$output" | sed 's/$/\r/' |
        tee "$boot/pipit-install-failed.txt" >"$boot/pipit-status.txt"
fi
sync

# Raspberry Pi Imager's script, if it is what started this one, cleans the line itself.
if grep -q pipit-install.sh "$boot/cmdline.txt"; then
    sed -i -E 's/ systemd\.(run=[^ ]*pipit-install\.sh|run_success_action=reboot|unit=kernel-command-line\.target)//g' "$boot/cmdline.txt"
    sync
fi
[ -z "$is_installed" ] || rm "$boot/pipit.deb"
rm "$boot/pipit-install.sh"
