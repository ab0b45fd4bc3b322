"""A new process that detects in one photo, then prints the clock and its peak memory in MB."""

import re
import sys
import time
from pathlib import Path

from contenders import Contender

model, side, photo = sys.argv[1:]
Contender("", model, ours=side == "ours").load().detect(photo)
# getrusage would also count the parent's memory from before the exec.
peak_kb = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
print(time.time(), int(peak_kb) / 1024)
