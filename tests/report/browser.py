"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import contextlib
import fcntl
import itertools
import json
import os
import select
import signal

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
PATIENCE = 120


class Tab:
    def __init__(self, commands, answers):
        self._commands, self._answers, self._buffer = commands, answers, b""
        self._numbers, self._session, self._events = itertools.count(1), {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path, width):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False
        )
        self._events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    @property
    def requests(self):
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return {url for url in urls if not url.startswith("data:")}

    @property
    def complaints(self):
        return self._seen("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._buffer:
            assert select.select([self._answers], [], [], PATIENCE)[0], "Chromium does not answer"
            received = os.read(self._answers, 1 << 20)
            assert received, "Chromium has stopped"
            self._buffer += received
        message, _, self._buffer = self._buffer.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]


@contextlib.contextmanager
def tab(chromium, profile):
    (its_input, commands), (answers, its_output) = os.pipe(), os.pipe()
    # Chromium expects the pipes as descriptors 3 and 4, so they must not lie there already.
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (its_input, its_output)]
    actions = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends, 3)]
    flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    process = os.posix_spawn(chromium, [chromium, *flags], os.environ, file_actions=actions, setpgroup=0)
    for end in (its_input, its_output, *ends):
        os.close(end)
    try:
        yield Tab(commands, answers)
    finally:
        os.killpg(process, signal.SIGKILL)
        os.waitpid(process, 0)
        os.close(commands)
        os.close(answers)
