"""`peak.py COMMAND...`: run a command, and print the peak of its resident memory as JSON."""

import json
import resource
import subprocess
import sys

if __name__ == "__main__":
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps({"peak_bytes": unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}))
