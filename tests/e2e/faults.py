"""Daemons whose device goes wrong on request: see tests/faulty/faulty_backend.c."""

from harness import BUILD, Daemon

FAULTY_DEVD = BUILD / "tests" / "devd_faulty"


def faulty_env(*rules, off=None):
    """The environment of a faulty daemon, also for `devctl --local`."""
    env = {"DEVD_PROGRAM": str(FAULTY_DEVD), "DEVD_FAULTS": ";".join(rules)}
    return env | ({"DEVD_FAULTS_OFF": str(off)} if off else {})


def faulty_daemon(*rules, off=None, args=(), **options):
    """Serves faulty:0, and cpu:0 beside it."""
    devices = ("--device", "faulty:0", "--device", "cpu:0", "--threads", "1")
    env = faulty_env(*rules, off=off)
    return Daemon(*devices, *args, program=FAULTY_DEVD, env=env, **options)


def device(daemon, name="faulty:0"):
    return next(each for each in daemon.info()["devices"] if each["name"] == name)
