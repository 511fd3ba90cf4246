"""Real WebSocket and gRPC peers. A server takes the real token, and a client takes the server's port."""

import os
import queue
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

kind, argument = sys.argv[1:]
certificate, key = Path.home() / "cert.pem", Path.home() / "key.pem"


def judge(token):
    return f"{'real' if token == argument else 'wrong'} {token}"


def websocket_server():
    from websockets.sync.server import serve

    def handle(socket):
        token = socket.request.headers["Authorization"]
        socket.send(judge(token))
        socket.send(iter(token))
        socket.send(socket.recv())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serve(handle, "127.0.0.1", 0, ssl=context) as server:
        print(server.socket.getsockname()[1], flush=True)
        server.serve_forever()


def websocket_client():
    from websockets.sync.client import connect

    headers = {"Authorization": os.environ["TOKEN"]}
    with connect(f"wss://api.test:{argument}/chat", additional_headers=headers) as socket:
        print(socket.recv())
        print(socket.recv())
        socket.send(bytes(1_000_000))
        print(len(socket.recv()))


def grpc_server():
    import grpc

    def talk(messages, context):
        token = dict(context.invocation_metadata())["authorization"]
        context.set_trailing_metadata([("echo", token)])
        for message in messages:
            yield f"{judge(token)} ".encode() + message

    methods = {"Talk": grpc.stream_stream_rpc_method_handler(talk)}
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Test", methods)]
    )
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    print(server.add_secure_port("127.0.0.1:0", credentials), flush=True)
    server.start()
    server.wait_for_termination()


def grpc_client():
    import grpc

    channel = grpc.secure_channel(f"api.test:{argument}", grpc.ssl_channel_credentials())
    outgoing = queue.Queue()
    call = channel.stream_stream("/Test/Talk")(
        iter(outgoing.get, None), metadata=[("authorization", os.environ["TOKEN"])]
    )
    for message in [b"one", b"two"]:
        outgoing.put(message)
        print(next(call).decode())
    outgoing.put(None)
    print(dict(call.trailing_metadata())["echo"])


globals()[kind.replace("-", "_")]()
