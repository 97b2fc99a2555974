"""Submits ten jobs, each with an input of its own, and prints each job's output as soon as it is validated.

Usage: squares.py APP, with MUSTER_API and MUSTER_TOKEN set. The app must have one input.
"""

import hashlib
import os
import sys
import uuid

import grpc
from muster.v1 import batch_pb2, batch_pb2_grpc, file_pb2, file_pb2_grpc, job_pb2, job_pb2_grpc

channel = grpc.insecure_channel(os.environ["MUSTER_API"].removeprefix("http://"))
auth = (("authorization", f"Bearer {os.environ['MUSTER_TOKEN']}"),)


def upload(contents: list[bytes]) -> list[bytes]:
    """Stores the files that the server lacks, and returns the SHA-256 of each."""
    files = file_pb2_grpc.FileServiceStub(channel)
    digests = [hashlib.sha256(content).digest() for content in contents]
    missing = files.FindMissingFiles(file_pb2.FindMissingFilesRequest(sha256s=digests), metadata=auth).sha256s
    pieces = [
        file_pb2.FilePiece(sha256=digest, data=content, last=True)
        for digest, content in zip(digests, contents, strict=True)
        if digest in missing
    ]
    files.UploadFiles(iter([file_pb2.UploadFilesRequest(pieces=pieces)]), metadata=auth)
    return digests


def submit(app: str, inputs: list[bytes]) -> int:
    # With the key, this message can be sent again after an error and still make only one batch.
    header = batch_pb2.BatchHeader(app=app, idempotency_key=str(uuid.uuid4()))
    jobs = [batch_pb2.Job(name=f"square-{n}", inputs=[digest]) for n, digest in enumerate(inputs)]
    message = batch_pb2.SubmitBatchRequest(header=header, jobs=jobs, last=True)
    return int(batch_pb2_grpc.BatchServiceStub(channel).SubmitBatch(iter([message]), metadata=auth).batch.id)


def follow(batch_id: int) -> None:
    jobs = job_pb2_grpc.JobServiceStub(channel)
    # To carry on after a break, pass the last message's resume_token.
    for ended in jobs.WatchCompletions(job_pb2.WatchCompletionsRequest(batch_id=batch_id), metadata=auth):
        for job in ended.jobs:
            if job.state != job_pb2.JOB_STATE_DONE:
                print(f"{job.name} failed: {job.failure}")
                continue
            wanted = job_pb2.WantedOutput(job_number=job.number, name=job.outputs[0].name)
            stream = jobs.FetchOutputs(job_pb2.FetchOutputsRequest(batch_id=batch_id, outputs=[wanted]), metadata=auth)
            output = b"".join(piece.data for message in stream for piece in message.pieces)
            print(f"{job.name}: {output.decode().strip()}")


if __name__ == "__main__":
    follow(submit(sys.argv[1], upload([f"{n}\n".encode() for n in range(10)])))
