from tests.connectors.cli.support import encode_json_lines, run_cli

ROWS = [{"order": n, "user": {"tenant": "acme"}, "body": "hi", "label": "ham"} for n in range(2)]


def test_embedded_commands_share_the_stored_mapping(state_options, working_directory):
    (working_directory / "dump.jsonl").write_bytes(encode_json_lines(ROWS))
    mapping = ["--task", "user.tenant", "--text", "body", "--passthrough", "order,key"]
    run_cli("configure", *state_options, *mapping, "--feedback-window-seconds", 60)
    run_cli("send", *state_options, "dump.jsonl")
    predictions = run_cli("run", *state_options, "dump.jsonl").lines()
    expected = [("acme", {"order": n, "key": None}) for n in range(2)] * 2
    assert [(x["task"], x["fields"]) for x in predictions] == expected

    feedback = [{"event_ref": predictions[0]["event_ref"], "label": x} for x in ("ham", "other")]
    (working_directory / "feedback.jsonl").write_bytes(encode_json_lines(feedback))
    assert (
        "stream-alp answer" in run_cli("teach", *state_options, "feedback.jsonl", check=False).err
    )
    result = run_cli("answer", *state_options, "feedback.jsonl")
    assert result.out == "Sent 2 answers; 1 of them became dead letters.\n"
    assert result.err.startswith("feedback.jsonl, line 2: ")


def test_kafka_options_are_rejected_for_an_embedded_service():
    for option in (["--start", "latest"], ["--value-format", "json"]):
        result = run_cli("init", "--state", "s", *option, check=False)
        assert result.status == 2
        assert option[0] in result.err
