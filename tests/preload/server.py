"""Usage: server.py SOCKET. A fork server that runs the commands that client.py sends.

Importing the package and its libraries takes a second, longer than most of a recipe's jobs on test
data. This process imports them once, and forks a child for each command.
"""

import gc
import importlib
import marshal
import os
import pkgutil
import signal
import socket
import socketserver
import sys
import threading
import traceback

import speakerfuse
from speakerfuse.cli.main import main as run_speakerfuse


class CommandHandler(socketserver.StreamRequestHandler):
    def handle(self):
        _, descriptors, _, _ = socket.recv_fds(self.request, 1, 3)
        arguments, working_directory, environment = marshal.load(self.rfile)
        replace_standard_streams(descriptors)
        os.chdir(working_directory)
        os.environ.clear()
        os.environ.update(environment)
        if environment.get("SPEAKERFUSE_TEST_BLANK_PLOTS"):
            replace_plot_rendering()
        threading.Thread(target=terminate_on_disconnect, args=[self.request], daemon=True).start()
        status = run_command(arguments)
        self.wfile.write(bytes([status]))


class CommandServer(socketserver.ForkingUnixStreamServer):
    parent_pid = os.getppid()

    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.parent_pid:  # pytest was killed
            sys.exit()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # the client was killed
            super().handle_error(request, client_address)


def replace_standard_streams(descriptors):
    for standard_descriptor, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    sys.stdin = open(0, errors=sys.stdin.errors, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115


def replace_plot_rendering():
    """Save each figure as a blank image. Rendering is three quarters of the time of a plot."""
    from matplotlib.figure import Figure

    save_figure = Figure.savefig
    Figure.savefig = lambda _, file, format, **__: save_figure(Figure((1, 1)), file, format=format)


def terminate_on_disconnect(connection):
    """Stop the command when its client exits, since signals reach only the client."""
    connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def run_command(arguments):
    """Run the entry point with `arguments`, and return its exit status."""
    sys.argv[1:] = arguments
    try:
        run_speakerfuse()
    except SystemExit as exit_request:
        return exit_request.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def import_package():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the entry point does, before NumPy loads
    gc.disable()
    for module in pkgutil.walk_packages(speakerfuse.__path__, "speakerfuse."):
        if module.name != "speakerfuse.__main__":
            importlib.import_module(module.name)
    import numba

    numba.njit(lambda: None)()  # initialises LLVM and numba's runtime
    gc.freeze()  # or each child's garbage collector would copy every page
    gc.enable()


def main():
    with CommandServer(sys.argv[1], CommandHandler) as server:
        print("listening", flush=True)
        import_package()
        server.serve_forever(poll_interval=0.1)


if __name__ == "__main__":
    main()
