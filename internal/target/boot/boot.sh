#!/bin/bash
# shellcheck disable=SC2154
set -eEu
trap poweroff ERR
# @variables
root=/opt/stint

# The machine's own time limit comes first, and is set again at each boot.
left=$((stop_at - $(date +%s)))
[ "$left" -gt 0 ]
if ! shutdown -P "+$((left / 60 + 1))"; then
  (sleep "$left" && poweroff -f) </dev/null >/dev/null 2>&1 &
fi

# As a service, the agent hears of a shutdown while the network is still up, and the
# machine powers off however it ends.
if [ "${1-}" != service ]; then
  install -D -m 700 "$0" "$root/boot"
  cat >/etc/systemd/system/stint.service <<UNIT
[Unit]
Wants=network-online.target
After=network-online.target docker.service
[Service]
ExecStart=/bin/bash $root/boot service
ExecStopPost=/bin/sh -c poweroff
Environment=HOME=/root USER=root LANG=C.UTF-8
KillMode=mixed
Delegate=yes
OOMPolicy=continue
TimeoutStopSec=100
LimitNOFILE=1048576
LimitMEMLOCK=infinity
TasksMax=infinity
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target
UNIT
  # Ubuntu restarts services after an upgrade of their libraries, which would end the attempt.
  mkdir -p /etc/needrestart/conf.d
  echo "\$nrconf{override_rc}{qr(^stint)} = 0;" >/etc/needrestart/conf.d/stint.conf
  systemctl enable --now --no-block stint.service
  exit
fi

# A gateway that is down is waited for, until the time limit. 410 is its word that the machine is not wanted.
for ((pause = 1; ; pause = pause < 16 ? pause * 2 : 30)); do
  code=$(curl --silent --show-error --location --connect-timeout 10 --max-time 120 --write-out '%{http_code}' \
    --output "$root/agent" --config - "$url" <<<"header = \"Authorization: Bearer $token\"" || true)
  [ "$code" != 410 ]
  if [ "$code" = 200 ] && sha256sum --check --quiet <<<"$sha256  $root/agent"; then
    break
  fi
  sleep "$pause"
done
chmod 755 "$root/agent"
PATH=$PATH:/usr/local/cuda/bin STINT_MACHINE=$machine exec "$root/agent" "$root" <<<"$settings"
