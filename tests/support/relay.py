"""A TCP or Unix proxy that can add a delay and count what comes back.

`python -m tests.support.relay LISTEN TARGET [SECONDS [FILE]]`. An address is a path, or a port on loopback.
The delay is added in each direction, and FILE gets a line for each chunk that TARGET sends: its size.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable


async def _carry(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float, count: Callable[[int], None]
) -> None:
    queue: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while (item := await queue.get())[1]:
                await asyncio.sleep(item[0] - time.monotonic())
                writer.write(item[1])
                await writer.drain()

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 18):
            count(len(data))
            queue.put_nowait((time.monotonic() + delay, data))
    queue.put_nowait((0, b""))
    await delivering


async def relay(listen: str, target: str, delay: str = "0", sizes: str = "/dev/null") -> None:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer), open(sizes, "a", buffering=1) as file:
            opening = (
                asyncio.open_connection("127.0.0.1", int(target))
                if target.isdigit()
                else asyncio.open_unix_connection(target)
            )
            back, forth = await opening
            await asyncio.gather(
                _carry(reader, forth, float(delay), lambda size: None),
                _carry(back, writer, float(delay), lambda size: print(size, file=file)),
            )

    if listen.isdigit():
        server = await asyncio.start_server(handle, "127.0.0.1", int(listen))
        print("relay on", server.sockets[0].getsockname()[1], flush=True)
    else:
        server = await asyncio.start_unix_server(handle, listen)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay(*sys.argv[1:]))
