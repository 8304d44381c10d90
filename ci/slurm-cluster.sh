# shellcheck shell=bash
# Sourced by ci/slurm.sh: installs Debian's Slurm, and makes a cluster of two nodes from namespaces.

# Puts Slurm's programs on the PATH. Their packages are unpacked and not installed, since installing
# them would start Slurm and MUNGE as services of this machine.
need_slurm() {
    local package version folder downloads
    # The plugins, and the libraries that they and the programs need. None of these has a service.
    for package in slurm-wlm-basic-plugins libpmix-dev liblz4-1; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            install_packages "$package"
    done
    version="$(dpkg-query -W -f '${Version}' slurm-wlm-basic-plugins)"
    folder="$CACHE/slurm-$version"
    if [ ! -d "$folder" ]; then
        echo "Unpacking Slurm $version in $folder" >&2
        mkdir -p "$CACHE"
        downloads="$(mktemp -d "$CACHE/downloads.XXXXXX")"
        (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User=root {slurmctld,slurmd,slurm-client}="$version")
        for package in "$downloads"/*.deb; do dpkg-deb --extract "$package" "$downloads/files"; done
        mv "$downloads/files" "$folder"
        rm -r "$downloads"
    fi
    export PATH="$folder/usr/bin:$folder/usr/sbin:$PATH"
}

write_slurm_conf() {
    cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=login(10.0.0.1)
SlurmUser=root
# Nothing outside our namespaces can reach the daemons.
AuthType=auth/none
CredType=cred/none
# No cgroups and no binding, which would reach outside them.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
StateSaveLocation=$WORK/state
SlurmctldPidFile=$WORK/slurmctld.pid
SlurmdPidFile=$WORK/%n.pid
SlurmdSpoolDir=$WORK/%n
TmpFS=$TMPDIR
MailProg=/bin/true
KillWait=2
# The nodes claim more cores than this machine may have.
SlurmdParameters=config_overrides
NodeName=node[1-2] NodeAddr=10.0.0.[11-12] CPUs=2
PartitionName=all Nodes=ALL Default=YES MaxTime=5 State=UP
END
    # slurmd insists on a cgroup plugin. This one does nothing until it is used; v2's calls systemd.
    echo CgroupPlugin=cgroup/v1 >"$WORK/cgroup.conf"
}

# start_node NUMBER: a slurmd with its own address, host name, temporary folder and /dev/shm.
start_node() {
    local name="node$1"
    ip netns add "$name"
    ip link add "$name" type veth peer name eth0 netns "$name"
    ip link set "$name" master cluster up
    ip -n "$name" address add "10.0.0.1$1/24" dev eth0
    ip -n "$name" link set eth0 up
    ip -n "$name" link set lo up
    mkdir "$WORK/$name"
    # shellcheck disable=SC2016
    ip netns exec "$name" unshare --uts --mount sh -ec '
        hostname "$0"
        mount -t tmpfs tmpfs "$TMPDIR"
        mount -t tmpfs tmpfs /dev/shm
        exec slurmd-wlm -D -d "$(command -v slurmstepd-wlm)"' "$name" >"$WORK/$name.log" 2>&1 &
}

# Starts the cluster, with its files in the folder WORK. The caller has namespaces of its own for
# the network, mounts, the host name and processes, so the daemons end when it does.
start_cluster() {
    # Inside a real job, these would point at the site's Slurm.
    unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}"
    export SLURM_CONF="$WORK/slurm.conf" TMPDIR="$WORK/tmp"
    mkdir "$TMPDIR" "$WORK/state"
    write_slurm_conf

    hostname login
    printf '127.0.0.1 localhost\n10.0.0.1 login\n10.0.0.11 node1\n10.0.0.12 node2\n' >"$WORK/hosts"
    mount --bind "$WORK/hosts" /etc/hosts
    # `ip netns` keeps its names here.
    mount -t tmpfs tmpfs /run
    ip link set lo up
    ip link add cluster type bridge
    ip address add 10.0.0.1/24 dev cluster
    ip link set cluster up

    slurmctld-wlm -D >"$WORK/slurmctld.log" 2>&1 &
    start_node 1
    start_node 2
    for _ in {1..20}; do
        [ "$(sinfo --noheader --format '%D %t' 2>/dev/null)" = "2 idle" ] && return
        sleep 1
    done
    echo "Slurm did not start." >&2
    tail -n 20 "$WORK"/*.log >&2
    exit 1
}
