"""client/examples/service.c, with its device's worker killed under it."""

import json
import os
import signal
import subprocess

import numpy as np
from harness import BUILD, PATIENCE, Daemon, run

SERVICE = BUILD / "examples" / "example_service"


def save_weight(path, weight):
    entry = {"dtype": "F32", "shape": weight.shape, "data_offsets": [0, weight.nbytes]}
    header = json.dumps({"w": entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + weight.tobytes())


def test_every_request_is_answered_through_a_lost_device(tmp_path):
    rng = np.random.default_rng(8)
    weight = rng.integers(-9, 9, (5, 40)).astype(np.float32)
    requests = rng.integers(-9, 9, (60, 40))
    save_weight(tmp_path / "model.safetensors", weight)
    with Daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as daemon:
        loaded = daemon.devctl("module", "load", "model", tmp_path / "model.safetensors")
        assert loaded.returncode == 0, loaded.stderr
        env = {**os.environ, "DEVD_ENDPOINT": daemon.endpoint}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([SERVICE, "model", "w", "3"], env=env, text=True, **pipes) as service:
            lines = []
            for request in requests[:30]:
                print(*request, file=service.stdin, flush=True)
                lines.append(service.stdout.readline())
            os.kill(daemon.info()["devices"][0]["worker_pid"], signal.SIGKILL)
            rest = "".join(" ".join(map(str, request)) + "\n" for request in requests[30:])
            out, errors = service.communicate(rest + "1 2 3\n", timeout=PATIENCE)
        assert service.returncode == 0 and "device lost" in errors, errors

        answers = dict(line.split(maxsplit=1) for line in lines + out.splitlines())
        assert answers.pop("61") == "error: a request is 40 numbers"
        found = [[float(word) for word in answers[str(i + 1)].split()] for i in range(60)]
        assert found == (requests @ weight.T).tolist()

        absent = run(SERVICE, "other", "w", input="1\n", env=env)
        assert absent.returncode == 1 and 'no module "other"' in absent.stderr
