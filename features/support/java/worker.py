"""The far side of ``runtime.JavaWorker``: one JSON value a line."""

import gc
import importlib
import json
import os
import sys


def main() -> None:
    import jpype

    # Java libraries print to standard output, so answers go through a private copy of it.
    answers = os.fdopen(os.dup(1), "w", encoding="ascii", buffering=1)
    os.dup2(2, 1)
    name, jars, options = json.loads(sys.stdin.readline())
    # The locale decides how Java lower-cases and prints numbers.
    fixed = ["-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
    jpype.startJVM(*fixed, "-XX:+UseSerialGC", *options, classpath=jars, convertStrings=True)
    # JPype has each side's garbage collector set off the other's, which costs seconds. Only cycles
    # through both languages need that, and the services make none. Python's runs between calls.
    gc.callbacks.clear()
    gc.disable()
    print("null", file=answers)
    module, _, attribute = name.partition(":")
    service = getattr(importlib.import_module(module), attribute)()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(service, method)(*arguments)), file=answers)
        gc.collect(0)


if __name__ == "__main__":
    main()
