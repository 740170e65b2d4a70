#!/usr/bin/env bash
# Run a command beside a one-node Slurm that lives in a network namespace of its own, with loopback only.
set -euo pipefail
if [ -z "${IN_SLURM_NAMESPACE:-}" ]; then
  exec env IN_SLURM_NAMESPACE=1 unshare --net "$0" "$@"
fi

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # getaddrinfo answers nothing while 127.0.0.1 is the only address
home=$(mktemp -d)
host=$(hostname -s)
mkdir "$home/state" "$home/spool"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

stop() {
  timeout 10 scancel --partition=main || true
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

await() {
  for _ in $(seq 60); do
    if eval "$1" 2>/dev/null; then return; fi
    sleep 0.5
  done
  tail -n 20 "$home"/*.log >&2
  echo "Slurm did not start: $1" >&2
  exit 1
}

mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --socket="$home/munge.sock" --key-file="$home/munge.key" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" >"$home/munge.log" 2>&1 &
await '[ -S "$home/munge.sock" ]'
slurmctld -D >"$home/slurmctld.log" 2>&1 &
slurmd -D >"$home/slurmd.log" 2>&1 &
await 'sinfo --noheader | grep -q idle'
timeout 900 "$@"
