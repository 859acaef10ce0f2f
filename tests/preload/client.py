"""Usage: client.py SOCKET ARGUMENT... Run `speakerfuse ARGUMENT...` in a child of server.py."""

import marshal
import os
import socket
import sys


def main():
    socket_path, *arguments = sys.argv[1:]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        working_directory = os.getcwd()  # noqa: PTH109  # pathlib is slow to import
        connection.sendall(marshal.dumps((arguments, working_directory, dict(os.environ))))
        reply = connection.recv(1)
    sys.exit(reply[0] if reply else "The preloaded speakerfuse process gave no exit status.")


if __name__ == "__main__":
    main()
