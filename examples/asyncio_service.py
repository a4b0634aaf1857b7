"""An asyncio service that tries its clients' regular expressions, any of which may run for ever.

    python examples/asyncio_service.py 8765
    echo '{"pattern": "[0-9]+", "text": "route 66"}' | nc -N localhost 8765

Each request and each answer is one line of JSON. A runaway pattern costs its own request, and nothing else.
"""

import argparse
import asyncio
import contextlib
import json
import re
import signal

import jido_actors as jido
from jido_actors.errors import InvalidInputError


@jido.action
def find_all(pattern: str, text: str) -> list[str]:
    return [match[0] for match in re.finditer(pattern, text)]


async def answer(line, timeout):
    try:
        request = json.loads(line)
    except ValueError as error:
        return {"error": InvalidInputError(f"the request is not JSON: {error}").to_dict()}
    result = await jido.run_async(find_all, request, timeout=timeout)
    return {"matches": result.value} if result else {"error": result.error.to_dict()}


async def serve(port, timeout, supervisor):
    async def talk(reader, writer):
        # A client may go away, or send a line past the stream's limit. At the end, the task is cancelled.
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            async for line in reader:
                writer.write(json.dumps(await answer(line, timeout)).encode() + b"\n")
                await writer.drain()

    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    server = await asyncio.start_server(talk, "127.0.0.1", port)
    print(f"listening on port {server.sockets[0].getsockname()[1]}", flush=True)
    await stopping.wait()
    server.close()
    await asyncio.to_thread(supervisor.stop, drain=timeout)  # `stop` blocks, so not on the loop.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve regular-expression searches on this machine.")
    parser.add_argument("port", type=int)
    parser.add_argument("--timeout", type=float, default=2, help="seconds for one request")
    options = parser.parse_args()
    # With 8 calls running and 100 waiting, the next is refused at once, with a retryable error.
    with jido.Supervisor(8, max_queued=100) as supervisor, supervisor.as_default():
        asyncio.run(serve(options.port, options.timeout, supervisor))
