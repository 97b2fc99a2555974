"""A gRPC assimilator that keeps each job's output `out`, or why it failed, in SQLite.

Usage: assimilator_server.py HOST:PORT DATABASE
"""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
from muster.v1 import hook_pb2, hook_pb2_grpc


class Assimilator(hook_pb2_grpc.AppAssimilatorServiceServicer):
    def Assimilate(
        self, request: hook_pb2.AssimilateRequest, context: grpc.ServicerContext
    ) -> hook_pb2.AssimilateResponse:
        # A job may come twice, so the key decides. The answer comes only after the commit.
        with closing(sqlite3.connect(sys.argv[2])) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS job (key PRIMARY KEY, name, failure, output)")
            row = (request.idempotency_key, request.job, request.failure, request.answer.outputs.get("out"))
            database.execute("INSERT OR IGNORE INTO job VALUES (?, ?, ?, ?)", row)
        return hook_pb2.AssimilateResponse()


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.max_receive_message_length", -1)])
    hook_pb2_grpc.add_AppAssimilatorServiceServicer_to_server(Assimilator(), server)
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
