"""A gRPC validator for an app whose output `out` is one number. It also assigns credit.

Usage: validator_server.py HOST:PORT
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from muster.v1 import hook_pb2, hook_pb2_grpc


class Validator(hook_pb2_grpc.AppValidatorServiceServicer):
    def Check(self, request: hook_pb2.CheckRequest, context: grpc.ServicerContext) -> hook_pb2.CheckResponse:
        try:
            float(request.copy.outputs["out"])
        except ValueError:
            return hook_pb2.CheckResponse(finding=hook_pb2.Finding(quality=hook_pb2.QUALITY_BAD, remark="not a number"))
        return hook_pb2.CheckResponse(finding=hook_pb2.Finding(credit=12.5, runtime_outlier=request.copy.seconds < 1))

    def Compare(self, request: hook_pb2.CompareRequest, context: grpc.ServicerContext) -> hook_pb2.CompareResponse:
        first, second = (float(copy.outputs["out"]) for copy in (request.first, request.second))
        return hook_pb2.CompareResponse(agree=math.isclose(first, second, rel_tol=1e-3))


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", -1)])
    hook_pb2_grpc.add_AppValidatorServiceServicer_to_server(Validator(), server)
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
