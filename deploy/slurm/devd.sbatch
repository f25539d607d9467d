#!/bin/bash
#SBATCH --job-name=devd
#SBATCH --output=devd-%j.log
#
# Usage: sbatch --nodes=4 --gres=gpu:8 devd.sbatch [COMMAND [ARGUMENT]...]
#
# Starts devd on each node of the allocation, with keys that last as long as the job. Then it runs
# COMMAND and ends with its status or, given none, serves until the job is cancelled.
# COMMAND gets $DEVD_ENDPOINT, $DEVD_SERVER_KEY, $DEVD_KEY and $DEVD_HOSTS, a file for --hosts.
# Another shell gets them with `. devd-JOB/env`. $DEVD_OPTIONS holds further options for devd.
# devd-start and devctl must be on the PATH of every node.
set -euo pipefail

# Runs on each node until its standard input ends. Prints "NODE PORT PUBLIC_KEY" once devd serves,
# or "NODE" alone if it cannot. The node's secret key never leaves it.
serve() {
    local options line
    read -ra options <<<"${DEVD_OPTIONS:-}"
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    trap : TERM # Slurm signals devd too, so wait for it
    echo "$1 job admin" >"$folder/clients"
    # The state is thrown away, but most Hygon cards need the kernels built into the usual one.
    local usual_state=${DEVD_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/devd}
    export DEVD_KERNEL_DIR=${DEVD_KERNEL_DIR:-$usual_state/kernels}
    {
        devctl keygen "$folder/key" >/dev/null &&
            DEVD_STATE_DIR=$folder/state devd-start --private --listen 'tcp://*:0' \
                --key "$folder/key" --clients "$folder/clients" "${options[@]}"
    } | {
        read -r line && echo "$SLURMD_NODENAME ${line##*:} $(<"$folder/key.pub")" ||
            echo "$SLURMD_NODENAME"
        cat >/dev/null
    }
}

address_of() {
    local address
    address=$(scontrol show node "$1" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    echo "${address:-$1}"
}

# Prints "ENDPOINT PUBLIC_KEY" for each node, as it becomes ready.
collect_nodes() {
    local count node port key
    for ((count = 0; count < SLURM_JOB_NUM_NODES; count++)); do
        if ! read -r -t 600 node port key || [[ -z $key ]]; then
            echo "devd did not start on ${node:-every node}: the lines above say why" >&2
            return 1
        fi
        echo "tcp://$(address_of "$node"):$port $key # $node"
    done
}

finish() {
    rm -rf "$folder"
    exec {running}>&-
    wait
}

folder=$PWD/devd-$SLURM_JOB_ID
# A job that is requeued after its node failed keeps its number, and has left its folder behind.
((${SLURM_RESTART_COUNT:-0} == 0)) || rm -rf "$folder"
mkdir -m 700 "$folder"
trap 'rm -rf "$folder"' EXIT
export DEVD_KEY=$folder/key DEVD_HOSTS=$folder/hosts
devctl keygen "$DEVD_KEY" >/dev/null

mkfifo "$folder/running" "$folder/ready"
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole \
    --overlap --kill-on-bad-exit=0 --wait=0 --export=ALL \
    bash -c "$(declare -f serve); serve \"\$1\"" devd "$(<"$DEVD_KEY.pub")" \
    <"$folder/running" >"$folder/ready" &
exec {running}>"$folder/running" {ready}<"$folder/ready"
trap finish EXIT

collect_nodes <&"$ready" >"$DEVD_HOSTS"
sort -k 4V -o "$DEVD_HOSTS" "$DEVD_HOSTS"
DEVD_ENDPOINT=$(cut -d ' ' -f 1 "$DEVD_HOSTS" | paste -s -d ,)
DEVD_SERVER_KEY=$(cut -d ' ' -f 2 "$DEVD_HOSTS" | paste -s -d ,)
export DEVD_ENDPOINT DEVD_SERVER_KEY
for name in DEVD_ENDPOINT DEVD_SERVER_KEY DEVD_KEY DEVD_HOSTS; do
    echo "export $name=${!name@Q}"
done >"$folder/env.new"
mv "$folder/env.new" "$folder/env"
echo "devd serves on $DEVD_ENDPOINT. To use it: . ${folder@Q}/env"

if (($#)); then
    "$@" {running}>&- {ready}<&-
else
    wait $!
fi
