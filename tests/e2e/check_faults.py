"""Faults that take a minute or gigabytes to show. `./run check faults` runs them."""

import time

import pytest
from harness import Daemon, eventually
from network import Network, Puppet

LEASE = 5  # the default


@pytest.mark.parametrize("doing", ["idle", "downloading"])
def test_a_vanished_host_is_freed_within_a_minute_and_the_lease(doing):
    """With the kernel's and the daemon's defaults. An idle session is probed after ten seconds."""
    with Network() as network, network.daemon(), network.client() as client:
        network.lose("" if doing == "idle" else "iifname node quota over 4 mbytes")
        if doing == "downloading":
            client.start("send 12000000")
            eventually(network.packets_lost)
            network.lose()
        start = time.monotonic()
        assert network.device()["memory_used"] > 0
        while network.device()["sessions"] > 0:
            assert time.monotonic() - start < 60 + LEASE + 5
            time.sleep(1)
        eventually(lambda: network.device()["memory_used"] == 0)
        network.heal()
        assert (client.do("ops") if doing == "idle" else client.finish()) == "session lost"


def test_a_partition_of_half_a_minute_goes_unnoticed():
    with Network() as network, network.daemon(), network.client() as client:
        network.lose("quota over 4 mbytes")
        client.start("send 12000000")
        eventually(network.packets_lost)
        time.sleep(30)
        network.heal()
        assert client.finish() == "ok", client.message
        assert client.do("copy") == "ok", client.message


@pytest.mark.parametrize("at", ["tcp://127.0.0.1:0", "ipc://{folder}/socket"], ids=["tcp", "ipc"])
def test_one_transfer_of_more_than_4_gib_arrives_whole(at, folder):
    with Daemon("--device", "cpu:0", listen=(at.format(folder=folder),)) as daemon:
        client = Puppet((), daemon.endpoint)
        assert [client.do("open"), client.do("huge")] == ["ok", "ok"], client.message
        client.end()
