"""An agent on stock grpcio, which prints "ready" and then each record that it stores, as JSON.

Like many servers it sends no headers before its first message, and does not say its size limit.
"""

import argparse
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc

ua, ua_grpc = grpc.protos_and_services("unified_agent.proto")

parser = argparse.ArgumentParser()
parser.add_argument("address")
parser.add_argument("--legacy", action="store_true")
parser.add_argument("--lose-ack", type=int, help="fail the call that stores this seq_no")
parser.add_argument("--because", default="the ack is lost", help="the message of that failure")
parser.add_argument("--option", action="append", default=[], help="a channel argument, NAME=NUMBER")
args = parser.parse_args()


def metadata(batch):
    records = [{} for _ in batch.seq_no]
    for column in batch.meta:
        runs = zip(column.skip_start, column.skip_length)
        skipped = {index for start, length in runs for index in range(start, start + length)}
        owners = (record for index, record in enumerate(records) if index not in skipped)
        for record, value in zip(owners, column.value):
            record[column.key] = value
    return records


class Agent(ua_grpc.UnifiedAgentServiceServicer):
    def __init__(self):
        self.last_seq_no = {}
        self.lock = threading.Lock()

    def Session(self, requests, context):
        hello = next(requests).initialize
        if hello.shared_secret_key == "wrong":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "100% refusé")
        session = hello.session_id or uuid.uuid4().hex
        reply = ua.Initialized(session_id=session, last_seq_no=self.last_seq_no.get(session, 0))
        if not args.legacy:
            reply.protocol_version, reply.session_binding_token = 1, session.encode()
        if hello.session_id and hello.session_binding_proof != reply.session_binding_token:
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "the proof is wrong")
        yield ua.Response(initialized=reply)

        for request in requests:
            batch = request.data_batch
            self.store(session, {item.name: item.value for item in hello.meta}, batch)
            if args.lose_ack in batch.seq_no:
                context.abort(grpc.StatusCode.UNAVAILABLE, args.because)
            yield ua.Response(ack={"seq_no": batch.seq_no[-1]})

    def store(self, session, session_meta, batch):
        columns = zip(batch.seq_no, batch.timestamp, batch.payload, metadata(batch), strict=True)
        with self.lock:
            for seq_no, timestamp, payload, meta in columns:
                if seq_no > self.last_seq_no.get(session, 0):
                    self.last_seq_no[session] = seq_no
                    record = [payload.decode(), timestamp, session_meta | meta]
                    print(json.dumps(record), flush=True)


options = [(name, int(value)) for name, value in (option.split("=") for option in args.option)]
server = grpc.server(ThreadPoolExecutor(8), options=options)
ua_grpc.add_UnifiedAgentServiceServicer_to_server(Agent(), server)
server.add_insecure_port(args.address)
server.start()
print("ready", flush=True)
server.wait_for_termination()
