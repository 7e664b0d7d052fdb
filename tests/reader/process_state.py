"""Runs code in a new process, and checks that it prints nothing and changes no process-wide state."""

import subprocess
import sys

_SCRIPT = """
import atexit, codecs, gc, logging, os, signal, sys, warnings

# Whatever other libraries do when they load is not ours to check.
exec(sys.argv[1])
modules = dict(sys.modules)

def state():
    loggers = [logging.root, *(found for found in loggers_before if isinstance(found, logging.Logger))]
    return {
        "logging": [(found.level, list(found.handlers), found.disabled) for found in loggers],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks)),
        "environment": (dict(os.environ), os.getcwd()),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "warnings": list(warnings.filters),
        "imports": (list(sys.path), list(sys.meta_path), [name for name in sys.modules if sys.modules[name] is None]),
        "replaced modules": [name for name in modules if sys.modules.get(name) is not modules[name]],
        "registrations": list(registrations),
    }

def watch(module, name):
    register = getattr(module, name)

    def watched(*arguments, **keywords):
        if sys._getframe(1).f_globals["__name__"].startswith("shardwright"):
            registrations.append(f"{module.__name__}.{name}")
        return register(*arguments, **keywords)

    setattr(module, name, watched)

loggers_before, registrations = list(logging.root.manager.loggerDict.values()), []
for target in [(atexit, "register"), (codecs, "register"), (codecs, "register_error")]:
    watch(*target)
before = state()
for stream in sys.stdout, sys.stderr:
    print("<start>", file=stream, flush=True)
exec(sys.argv[2])
for name, value in state().items():
    if value != before[name]:
        print(name, "changed to", value)
"""


def side_effects(setup, code):
    """Return what `code` printed, and a line for each kind of state that it changed. `setup` runs first, unchecked."""
    done = subprocess.run([sys.executable, "-c", _SCRIPT, setup, code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return "".join(output.partition("<start>\n")[2] for output in (done.stdout, done.stderr))
