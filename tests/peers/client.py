"""A producer and a consumer on stock grpcio. Usage: client.py ADDRESS SECRET"""

import queue
import sys

import grpc

ua, ua_grpc = grpc.protos_and_services("unified_agent.proto")
v1, v1_grpc = grpc.protos_and_services("consumers.proto")

address, secret = sys.argv[1:]
options = [("grpc.enable_http_proxy", 0)]
if address.startswith("unix:"):
    # grpcio would send the socket's path as the authority, which is no valid host.
    options.append(("grpc.default_authority", "localhost"))
channel = grpc.insecure_channel(address, options)
PATIENCE_SECONDS = 60


class Session:
    def __init__(self, **hello):
        self.requests = queue.Queue()
        hello = {"shared_secret_key": secret, "meta": [{"name": "host", "value": "é"}], **hello}
        self.requests.put(ua.Request(initialize=hello))
        stub = ua_grpc.UnifiedAgentServiceStub(channel)
        self.call = stub.Session(iter(self.requests.get, None), timeout=PATIENCE_SECONDS)

    def initialized(self):
        return next(self.call).initialized

    def send(self, **batch):
        self.requests.put(ua.Request(data_batch=batch))

    def wait_for_ack(self, seq_no):
        assert any(response.ack.seq_no == seq_no for response in self.call)

    def end(self):
        """Half-closes, and returns the status."""
        self.requests.put(None)
        try:
            list(self.call)
        except grpc.RpcError:
            pass
        return self.call.code()


first = Session(accept_protocol_version=1)
granted = first.initialized()
assert (granted.protocol_version, granted.last_seq_no) == (1, 0), granted
limit = int(dict(first.call.initial_metadata())["ua-max-receive-message-size"])
level = {"key": "level", "value": ["warn"], "skip_start": [0], "skip_length": [1]}
first.send(seq_no=[1, 2, 3], timestamp=[11, 12, 13], payload=[b"a", b"b", b""], meta=[level])
first.wait_for_ack(3)

same_id = {"session_id": granted.session_id, "accept_protocol_version": 1}
assert Session(**same_id).end() == grpc.StatusCode.ALREADY_EXISTS
resumed = Session(**same_id, session_binding_proof=granted.session_binding_token)
assert resumed.initialized().last_seq_no == 3
assert first.end() == grpc.StatusCode.ALREADY_EXISTS
resumed.send(seq_no=[3, 4], payload=[b"again", b"x" * 3_000_000])
resumed.wait_for_ack(4)
assert resumed.end() == grpc.StatusCode.OK

legacy = Session()
assert not legacy.initialized().HasField("protocol_version")
legacy.send(seq_no=[7], payload=[b"legacy"])
legacy.wait_for_ack(7)
legacy.send(seq_no=[8], payload=[b"x" * limit])
assert legacy.end() == grpc.StatusCode.RESOURCE_EXHAUSTED, legacy.call.code()

refused = Session(shared_secret_key="wrong")
assert refused.end() == grpc.StatusCode.UNAUTHENTICATED
assert refused.call.details() == "the credential is wrong or missing", refused.call.details()

consumers = v1_grpc.ConsumersStub(channel)
who = {"queue": "default", "consumer": "python"}
read = consumers.Read(iter([v1.ReadRequest(credential=secret, **who)]), timeout=PATIENCE_SECONDS)
opened = next(read).opened
run = next(read).pieces[0].run
assert (opened.end, list(ua.DataBatch.FromString(run.batch).payload)) == (5, [b"a", b"b", b""])
commit = v1.ControlRequest(credential=secret, commit={**who, "lease": opened.lease, "position": 4})
assert len(list(consumers.Control(iter([commit]), timeout=PATIENCE_SECONDS))) == 1
read.cancel()
channel.close()
