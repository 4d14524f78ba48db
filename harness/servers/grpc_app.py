"""A grpcio server with health, reflection and demo.Demo. `--stop N` calls stop(N) on SIGTERM."""

import argparse
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, duration_pb2
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

Duration = duration_pb2.Duration
_BOTH = {"input_type": ".google.protobuf.Duration", "output_type": ".google.protobuf.Duration"}
DEMO = descriptor_pb2.FileDescriptorProto(
    name="demo.proto",
    package="demo",
    dependency=[duration_pb2.DESCRIPTOR.name],
    service=[
        {
            "name": "Demo",
            "method": [
                {"name": "Wait", **_BOTH},
                {"name": "Tick", "server_streaming": True, **_BOTH},
            ],
        }
    ],
)
descriptor_pool.Default().AddSerializedFile(DEMO.SerializeToString())


def wait(request, _context):
    time.sleep(request.ToTimedelta().total_seconds())
    return request


def tick(request, context):
    while context.is_active():
        yield request
        time.sleep(0.2)


def make_server(*, reflects=True):
    server = grpc.server(ThreadPoolExecutor(100))
    coding = (Duration.FromString, Duration.SerializeToString)
    methods = {
        "Wait": grpc.unary_unary_rpc_method_handler(wait, *coding),
        "Tick": grpc.unary_stream_rpc_method_handler(tick, *coding),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo.Demo", methods)])
    servicer = health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    if reflects:
        reflection.enable_server_reflection(["demo.Demo"], server)
    return server, servicer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stop", type=float)
    grace = parser.parse_args().stop
    server, _ = make_server()
    server.add_insecure_port(f"0.0.0.0:{os.environ['PORT']}")
    if grace is not None:
        signal.signal(signal.SIGTERM, lambda *_: server.stop(grace))
    server.start()
    server.wait_for_termination()
