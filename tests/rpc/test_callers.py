"""Every RPC in protos/, called by every kind of caller, on a real broker over TLS."""

import importlib
import pkgutil

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import broker.v1
from broker import Credentials
from broker.core.reasons import Reason
from broker.v1 import broker_pb2, reason_pb2
from broker.workspace import Workspace
from tests.support.fleet import PATIENCE_SECONDS, Served, policy_with

FILES = [
    importlib.import_module(f"broker.v1.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(broker.v1.__path__)
]
METHODS = {
    f"{service.name}.{method.name}": method
    for file in FILES
    for service in file.services_by_name.values()
    for method in service.methods
}

# Who each RPC is for. A new RPC fails the first test until it is listed here.
MEANT_FOR = {
    "workload": """Broker.StartTask Broker.Accept Broker.GetRules Broker.GetStatus Broker.Finish Broker.Delegate
        Broker.GetJob Broker.ReplyToJob Broker.CancelJob Broker.CheckClaim Broker.Admit Broker.Report
        Broker.AskAhead Broker.FollowApproval Broker.Reserve Broker.Settle""",
    "approver": "Admin.ListApprovals Admin.GetApproval Admin.DecideApproval",
    "operator": """Admin.GetTask Admin.Revoke Admin.SettleCall Admin.ClearLabels Admin.ListBreakers Admin.ResetBreaker
        Switches.Disable Switches.Enable Switches.ListDisabled Audit.Erase
        Registry.FetchCard Registry.ListCards Registry.GetCard Registry.ApproveCard Registry.RevokeCard
        Mcp.ListServers Mcp.ApproveDefinitions Mcp.RevokeDefinitions""",
    "auditor": "Audit.GetTrace Audit.GetDocument Audit.Search Audit.Count Audit.GetCheckpoint Audit.Attest",
}
PEOPLE = {"approver": "manager", "auditor": "finance", "operator": "admin", "nobody in particular": "employee"}
EVERY_ROLE = list(PEOPLE.values())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("grid"), policy_with(people={"auditor": {"roles": ["finance"]}})) as fleet:
        yield fleet


def channel(served, port, folder=None):
    own = Credentials.load(folder) if folder else Credentials()
    trust = grpc.ssl_channel_credentials(served.workspace.ca_path.read_bytes(), own.key, own.certificate)
    return grpc.secure_channel(served.addresses[port], trust)


def outcome(channel, method, request=None, token=None):
    """The reason for a refusal, "ok", or the bare status where the broker never saw the request."""
    call = channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
    request = request or GetMessageClass(method.input_type)()
    try:
        call(request.SerializeToString(), PATIENCE_SECONDS, [("authorization", f"Bearer {token}")] if token else [])
    except grpc.RpcError as error:
        details = dict(error.trailing_metadata()).get("grpc-status-details-bin")
        if details is None:
            return error.code().name
        info, status = error_details_pb2.ErrorInfo(), status_pb2.Status.FromString(details)
        assert status.details[0].Unpack(info)
        assert (info.domain, status.code) == ("a2a-trust-broker", error.code().value[0])
        return info.reason.lower()
    return "ok"


def test_the_grid(served, tmp_path):
    duties = {name: {duty for duty, names in MEANT_FOR.items() if name in names.split()} for name in METHODS}
    assert [name for name in METHODS if not duties[name]] == []
    workspace, issuer, foreign = served.workspace, served.workspace.issuer, Workspace.create(tmp_path)
    tokens = channel(served, "tokens")
    callers = [
        ("TLS refuses", channel(served, "mtls"), None),
        ("TLS refuses", channel(served, "mtls", foreign.enroll("orchestrator")), None),
        ("unknown", channel(served, "mtls", workspace.enroll("stranger")), None),
        ("unknown", channel(served, "mtls", workspace.enroll("travel")), None),  # a vendor is no workload
        ("unknown", channel(served, "tokens", workspace.enroll("search")), None),
        ("unknown", tokens, None),
        ("unknown", tokens, "nonsense"),
        ("unknown", tokens, issuer.user_token("alice", EVERY_ROLE, "42")),
        ("unknown", tokens, served.start().grant),
        ("unknown", tokens, issuer.workload_token("stranger")),
        ("unknown", tokens, issuer.workload_token("search", ttl_seconds=-3600)),
        ("unknown", tokens, issuer.person_token("carol", EVERY_ROLE, "42", ttl_seconds=-3600)),
        ("unknown", tokens, foreign.issuer.workload_token("search")),
        ("unknown", tokens, foreign.issuer.person_token("carol", EVERY_ROLE, "42")),
        ("workload", channel(served, "mtls", workspace.enroll("tickets")), None),
        (
            "workload",
            channel(served, "mtls", workspace.enroll("tickets")),
            issuer.person_token("carol", EVERY_ROLE, "42"),
        ),
        ("workload", tokens, issuer.workload_token("tickets")),
        *((duty, tokens, issuer.person_token("carol", [role], "42")) for duty, role in PEOPLE.items()),
    ]
    for number, (kind, through, token) in enumerate(callers):
        for name, method in METHODS.items():
            if kind == "TLS refuses":
                expected = {"UNAVAILABLE"}
            elif kind in duties[name]:  # it gets as far as its empty request
                expected = {"ok", "not_found", "invalid_request", "invalid_grant"}
            elif kind in PEOPLE and "workload" not in duties[name]:
                expected = {"forbidden"}
            else:
                expected = {"unauthenticated"}
            assert outcome(through, method, token=token) in expected, (number, kind, name)


def test_no_rpc_serves_a_grant_to_another_workload(served):
    grant, other = served.start().grant, channel(served, "mtls", served.workspace.enroll("search"))
    taking_a_grant = [
        method
        for method in METHODS.values()
        if "grant" in method.input_type.fields_by_name and method.containing_service.name == "Broker"
    ]
    assert len(taking_a_grant) == len(MEANT_FOR["workload"].split()) - 1
    assert {outcome(other, method, GetMessageClass(method.input_type)(grant=grant)) for method in taking_a_grant} == {
        "wrong_holder"
    }


def test_health_and_reflection(served):
    tokens = channel(served, "tokens")
    answer = health_pb2_grpc.HealthStub(tokens).Check(health_pb2.HealthCheckRequest(service="broker.v1.Broker"))
    assert answer.status == answer.SERVING
    reflected = ProtoReflectionDescriptorDatabase(tokens)
    assert {method.containing_service.full_name for method in METHODS.values()} <= set(reflected.get_services())
    assert reflected.FindFileContainingSymbol("broker.v1.Broker").name == "broker/v1/broker.proto"


def test_traceparent_may_come_as_metadata(served):
    request = broker_pb2.StartTaskRequest(id="1", user_token=served.user("alice", ["employee"]), conversation="")
    call = channel(served, "mtls", served.workspace.enroll("orchestrator")).unary_unary("/broker.v1.Broker/StartTask")
    answer = call(request.SerializeToString(), metadata=[("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")])
    assert broker_pb2.Grant.FromString(answer).trace_id == "ab" * 16


def test_a_refusal_keeps_its_reason_however_long_its_cause(served):
    gate = served.start()
    for _ in range(10):
        with pytest.raises(broker.Denied) as caught:
            gate.call("send_email", {"to": "ann@acme.example", "subject": "", "body": "", "语" * 20_000: 1}, print)
        assert caught.value.reason == "argument_not_allowed"


def test_there_is_one_list_of_reasons():
    assert set(reason_pb2.Reason.keys()) == {"REASON_UNSPECIFIED", *(f"REASON_{reason.name}" for reason in Reason)}
