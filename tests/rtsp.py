"""A real RTSP camera on loopback: MediaMTX, fed H.264 at 30 frames a second by FFmpeg."""

import json
import os
import shlex
import signal
import socket
import subprocess
from contextlib import suppress

from footage import wait_until

PASSWORD = "hunter2!x"


class RtspCamera:
    def __init__(self, folder, video):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"rtsp://pilot:{PASSWORD}@{address}/live"
        clip, self._log = folder / "clip.mp4", folder / "server.log"
        encode = ["-c:v", "libx264", "-preset", "ultrafast", "-g", "10", "-pix_fmt", "yuv420p"]
        subprocess.run(["ffmpeg", "-v", "error", "-i", video, *encode, clip], check=True)
        publish = f"ffmpeg -re -stream_loop -1 -i {clip} -c copy -f rtsp -rtsp_transport tcp"
        self._publish = [*shlex.split(publish), self.url]
        rights = [{"action": "publish"}, {"action": "read"}]
        self._settings = folder / "server.yml"
        self._settings.write_text(
            json.dumps(
                {
                    **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
                    "rtspAddress": address,
                    "rtspTransports": ["tcp"],
                    "authInternalUsers": [
                        {"user": "pilot", "pass": PASSWORD, "permissions": rights}
                    ],
                    "paths": {"live": {}},
                }
            )
        )
        self._processes = []

    def start(self):
        self._log.write_text("")
        self._run(["mediamtx", self._settings], until="listener opened")
        self._run(self._publish, until="is publishing")

    def freeze(self):
        """Its sockets stay open."""
        os.kill(self._processes[0].pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self._processes[0].pid, signal.SIGCONT)

    def kill(self):
        while self._processes:
            with suppress(ProcessLookupError), self._processes.pop(0) as process:
                process.kill()

    def _run(self, command, until):
        with self._log.open("a") as log:
            self._processes.append(
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )
        wait_until(lambda: until in self._log.read_text())
