import pytest

from lagproof.cli.commands import run
from lagproof.cli.load_options import client_choice
from lagproof.commands.targets import LoadOptions, make_targets
from lagproof.load.methods import CHECK, WATCH


def sent(clients, requests=(), body=b""):
    targets = make_targets(LoadOptions([*map(client_choice, clients)], requests, [], body, None))
    return [(str(target), target.clients, target.body) for target in targets]


def test_a_client_sends_its_own_request_or_else_the_shared_ones():
    assert sent(["fresh", "blind", "websocket=/ws", "sse=POST /ask"], [("GET", "/a")], b"hi") == [
        ("GET /a", ["fresh", "blind"], b""),
        ("GET /ws", ["websocket"], b"hi"),
        ("POST /ask", ["sse"], b"hi"),
    ]


def test_grpc_asks_the_health_service_unless_the_requests_are_its_alone():
    health = [(f"POST {path}", ["grpc"], b"") for path in (CHECK, WATCH)]
    assert sent(["grpc"]) == health
    assert sent(["grpc", "fresh"], [("POST", "/a")], b"x") == [
        ("POST /a", ["fresh"], b"x"),
        *health,
    ]
    assert sent(["grpc"], [("GET", "/a.B/C")], b"{}") == [("POST /a.B/C", ["grpc"], b"{}")]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--client=smtp"], "choose one of fresh"),
        (["--client=sse=events"], "METHOD /path"),
        (["--client=websocket=POST /ws"], "opens with GET"),
        (["--client=websocket", "--header=Key: hunter2€"], "printable ASCII"),
        (["--client=grpc=/orders"], "/shop.Orders/Get"),
        (["--client=grpc", "--body=hunter2"], '{"service": "NAME"}'),
        (["--client=sse=/a", "--request=/b"], "No client is left"),
        (["--upload-time=1"], "needs --body"),
        ([f"--descriptor-set={__file__}"], "needs --client grpc"),
        (["--client=grpc=/a.B/C", f"--descriptor-set={__file__}"], "--include_imports"),
        (["--client=grpc=/a.B/C", "--descriptor-set=absent"], "cannot read absent"),
    ],
)
def test_a_load_that_cannot_be_sent_is_refused(capsys, arguments, complaint):
    assert run(["rehearse", "app.yaml", *arguments]) == 2
    said = capsys.readouterr().err
    assert complaint in said
    assert "hunter2" not in said
