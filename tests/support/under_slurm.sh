#!/bin/sh
# Runs a command beside a private Slurm cluster of one node, which listens only on the loopback.
set -eu
PATH=$PATH:/usr/sbin
state=$(mktemp -d)
daemons=
# shellcheck disable=SC2064
trap 'kill $daemons; wait; rm -rf "$state"' EXIT
port=$((20000 + $$ % 10000))
export SLURM_CONF="$state/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$state/munge
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/pgid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=localhost Default=YES
END

mungekey --keyfile "$state/key"
munged --foreground --force --key-file "$state/key" --socket "$state/munge" \
  --pid-file "$state/munged.pid" --seed-file "$state/seed" 2>"$state/log" &
daemons=$!
timeout 20 sh -c 'until [ -S "$0" ]; do sleep 0.1; done' "$state/munge"
slurmctld -D 2>>"$state/log" &
daemons="$! $daemons"
slurmd -D -N localhost 2>>"$state/log" &
daemons="$! $daemons"
timeout 60 sh -c 'until [ "$(sinfo -h -o %t)" = idle ]; do sleep 0.5; done' || { cat "$state/log"; exit 1; }
"$@"
