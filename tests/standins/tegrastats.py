"""A program in tegrastats' place. FAKE_TEGRASTATS says how it behaves. It does not flush."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

behaviour, *details = os.environ["FAKE_TEGRASTATS"].split(":")
flag, milliseconds = sys.argv[1:]
assert flag == "--interval"
interval = int(milliseconds) / 1000
helper = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
Path(os.environ["FAKE_PIDS"]).write_text(f"{os.getpid()} {helper.pid}")


def line(milliwatts):
    rails = f"VDD_GPU_SOC {milliwatts - 1000}mW/1mW VDD_CPU_CV 400mW/1mW VIN_SYS_5V0 600mW/1mW"
    return f"RAM 1/2MB (lfb 1x4MB) CPU [1%@729] GR3D_FREQ 9%@[612] tj@51.5C {rails}"


def parents_cpu_seconds():
    fields = Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if behaviour == "replay":
    for text in Path(details[0]).read_text().splitlines():
        print(text)
    time.sleep(60)
used = parents_cpu_seconds()
for number in itertools.count():
    time.sleep(interval)
    if behaviour == "load":  # 5 W, and 10 W more for each busy core
        before, used = used, parents_cpu_seconds()
        print(line(round(5000 + 10_000 * (used - before) / interval)))
    elif behaviour in ("stall", "die") and number >= int(details[0]):
        time.sleep(60 * (behaviour == "stall"))
        sys.exit("sensor lost")
    elif behaviour == "rootless":
        print(line(0).split(" VDD")[0])
    else:
        print(line(7000))
        if behaviour == "garbage" and number % 2:
            sys.stdout.buffer.write(b"\xff\x00\x1b[2J" + b"9" * 9000 + b"\nERROR 3/4\n\n")
            print(line(7000).split(" VIN")[0])
