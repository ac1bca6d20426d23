"""Models' replies, in the shapes that their providers document."""

import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import diversa as dv

TEXTS = ["Owls hunt at night.", "Boil it for nine minutes.", "Yes.", "A cube has six faces."]
USAGE = {f"{name}_tokens": 7 + i for i, name in enumerate(["prompt", "completion", "total"])}
STATISTICS = {f"time_{name}": 0.5 + i for i, name in enumerate("abcdefghi")}


def chat(*texts):
    choices = [
        {"index": i, "message": {"role": "assistant", "content": text, "refusal": None}}
        for i, text in enumerate(texts)
    ]
    return {"object": "chat.completion", "model": "m", "choices": choices, "usage": USAGE}


def completion(*texts):
    return {"object": "text_completion", "choices": [{"text": text} for text in texts]}


def response(text):
    thought = {"type": "reasoning", "id": "r", "summary": [{"text": "Let me think it through."}]}
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "message", "role": "assistant", "content": [part]}
    instructions = "You are a very helpful assistant."
    return {"object": "response", "instructions": instructions, "output": [thought, said]}


def anthropic(text):
    content = [{"type": "thinking", "thinking": "Let me see now."}, {"type": "text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, "usage": USAGE}


def gemini(*texts):
    thought = {"text": "Let me think it through.", "thought": True}
    candidates = [{"content": {"role": "model", "parts": [thought, {"text": t}]}} for t in texts]
    return {"candidates": candidates, "usageMetadata": {"totalTokenCount": 9}}


def openai_batch(body):
    return {"custom_id": "a", "response": {"status_code": 200, "body": body}, "error": None}


def anthropic_batch(text):
    return {"custom_id": "a", "result": {"type": "succeeded", "message": anthropic(text)}}


def gemini_batch(text):
    request = {"contents": [{"parts": [{"text": "Say something or other."}]}]}
    return {"status": "", "request": request, "response": gemini(text)}


SHAPES = {
    "chat": [chat(text) for text in TEXTS],
    "several choices": [chat(*TEXTS[:3]), chat(TEXTS[3])],
    "content parts": [chat([{"type": "text", "text": text}]) for text in TEXTS],
    "completions": [completion(*TEXTS[:2]), completion(*TEXTS[2:])],
    "responses": [response(text) for text in TEXTS],
    "batch of responses": [openai_batch(response(text)) for text in TEXTS],
    "anthropic": [anthropic(text) for text in TEXTS],
    "anthropic's batch": [anthropic_batch(text) for text in TEXTS],
    "gemini": [gemini(*TEXTS[:2]), gemini(*TEXTS[2:])],
    "gemini's batch": [gemini_batch(text) for text in TEXTS],
    "ollama": [{"message": {"role": "assistant", "content": t}} | STATISTICS for t in TEXTS],
}


@pytest.fixture
def saved(tmp_path):
    def save(records, name="replies.jsonl"):
        path = tmp_path / name
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(pa.Table.from_pylist(records), path)
        elif name.endswith(".csv"):
            pyarrow.csv.write_csv(pa.Table.from_pylist(records), path)
        elif name.endswith(".json"):
            path.write_text(json.dumps(records, indent=1))
        else:
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return save


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_replies_are_the_samples(saved, shape, name):
    assert dv.read(saved(SHAPES[shape], name)).samples == TEXTS


@pytest.mark.parametrize("reply", [chat, completion, gemini])
def test_one_reply_with_several_choices(saved, reply):
    assert dv.read(saved(reply(*TEXTS), "one.json")).samples == TEXTS


ERROR = {"message": "The server had an error while it worked on this.", "code": 500}


@pytest.mark.parametrize(
    ("good", "failed"),
    [
        (lambda text: openai_batch(chat(text)), {"response": None, "error": ERROR}),
        (lambda text: openai_batch(chat(text)), openai_batch({"error": ERROR})),
        (anthropic_batch, {"result": {"type": "errored", "error": {"error": ERROR}}}),
        (anthropic, {"type": "error", "error": ERROR}),
        (gemini, {"error": ERROR}),
    ],
)
def test_failed_requests_are_counted_and_never_scored(saved, cli, good, failed):
    data = dv.read(saved([failed, *map(good, TEXTS), failed]))
    assert data.samples == TEXTS
    assert "2 requests failed" in "".join(data.notes)
    assert "--column" in cli.error("score", saved([failed] * 4))


@pytest.mark.parametrize("before", [0, 30, 300])
@pytest.mark.parametrize(
    ("good", "failed"),
    [
        (anthropic_batch, {"custom_id": "b", "result": {"type": "expired"}}),
        (anthropic_batch, {"custom_id": "b", "result": {"type": "canceled"}}),
        (lambda text: openai_batch(chat(text)), {"response": None, "error": ERROR}),
        (gemini, {"promptFeedback": {"blockReason": "OTHER"}}),
        (
            lambda text: {"candidates": [gemini(text)["candidates"][0] | {"finishReason": "STOP"}]},
            {"candidates": [{"content": {"role": "model"}, "finishReason": "SAFETY"}]},
        ),
        (
            lambda text: response(text) | {"status": "completed"},
            {"object": "response", "status": "cancelled", "output": []},
        ),
        (
            lambda text: {"choices": [chat(text)["choices"][0] | {"finish_reason": "stop"}]},
            {"choices": [chat(None)["choices"][0] | {"finish_reason": "content_filter"}]},
        ),
    ],
)
def test_expired_cancelled_and_blocked_requests_have_failed(saved, good, failed, before):
    data = dv.read(saved([good("Hi.")] * before + [failed] * 25 + [good("Hi."), good("")]))
    assert data.samples == ["Hi."] * (before + 1)
    assert "25 requests failed" in "".join(data.notes)
    assert "skipped 1 empty row" in data.notes


BLOB = "gAAAAB3x" * 20
FOUND = [{"type": "url", "url": "https://example.com/found"}]
WRITTEN = {
    "code_interpreter_call(code={})": lambda text: (
        {"type": "code_interpreter_call", "code": text}
        | {"container_id": "c", "outputs": [{"type": "logs", "logs": "ok"}]}
    ),
    "apply_patch_call(operation=update_file(path=a.py, diff={}))": lambda text: {
        "type": "apply_patch_call",
        "operation": {"type": "update_file", "path": "a.py", "diff": text},
    },
    "web_search_call(action=search(query={}))": lambda text: {
        "type": "web_search_call",
        "action": {"type": "search", "query": text, "sources": FOUND},
    },
    "file_search_call(queries=[{}])": lambda text: (
        {"type": "file_search_call", "queries": [text]} | {"results": [{"text": "A passage."}]}
    ),
    "image_generation_call(revised_prompt={})": lambda text: (
        {"type": "image_generation_call"} | {"revised_prompt": text, "result": BLOB}
    ),
    "tool_search_call(arguments={})": lambda text: {"type": "tool_search_call", "arguments": text},
    "run(x)\nnew_call(script={})": lambda text: (
        {"type": "new_call", "name": "run", "input": "x"} | {"script": text}
    ),
    "run({})": lambda text: {"type": "custom_tool_call", "name": "run", "input": text},
    "not_invented_yet(verse={}, page=(x=0))": lambda text: (
        {"type": "not_invented_yet", "verse": text} | {"page": {"x": 0}, "encrypted_state": "abc"}
    ),
}
LISTED = {"type": "mcp_list_tools", "id": "l", "server_label": "s", "tools": [{"name": "roll"}]}
COMPACTED = {"type": "compaction", "id": "c", "encrypted_content": BLOB}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("others", [[], [LISTED, COMPACTED]])
@pytest.mark.parametrize("written", WRITTEN)
def test_what_the_model_wrote_in_any_item_is_its_text(saved, written, others, name):
    items = [WRITTEN[written](text) | {"id": "i", "status": "completed"} for text in TEXTS]
    records = [{"object": "response", "output": [*others, item]} for item in items]
    if name.endswith(".parquet") and pa.array([{"b": 0, "a": 0}]).type[0].name == "a":
        pytest.skip("this PyArrow sorts a record's fields as it writes them")
    assert dv.read(saved(records, name)).samples == list(map(written.format, TEXTS))


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("item", [LISTED, COMPACTED])
def test_an_item_that_the_model_did_not_write_adds_nothing(saved, item, at):
    records = [response(text) for text in TEXTS]
    for record in records:
        record["output"].insert(at, item)
    assert dv.read(saved(records)).samples == TEXTS


@pytest.mark.parametrize(
    ("turn", "text"),
    [
        ({"audio": {"id": "a", "data": "UklG", "expires_at": 1, "transcript": "Hi."}}, "Hi."),
        ({"tool_calls": [{"type": "custom", "custom": {"name": "f", "input": "x"}}]}, "f(x)"),
        (
            {"parts": [{"executableCode": {"code": "print(1)"}, "thoughtSignature": "abc"}]},
            "executableCode=(code=print(1))",
        ),
        ({"parts": [{"inlineData": {"mimeType": "image/png"}}, {"text": "Hi."}]}, "Hi."),
        ({"content": [{"type": "input_image", "image_url": "u", "detail": "low"}, "Hi."]}, "Hi."),
        (
            {
                "content": [
                    {"type": "redacted_thinking", "data": "abc"},
                    {
                        "type": "web_search_tool_result",
                        "content": [{"type": "web_search_result", "url": "u", "title": "A page"}],
                    },
                    {"type": "text", "text": "Hi.", "citations": [{"url": "u"}]},
                ]
            },
            "Hi.",
        ),
    ],
)
def test_the_text_of_a_turns_parts(saved, turn, text):
    records = [{"messages": [{"role": "assistant", "language": "English"} | turn]}] * 2
    assert dv.read(saved(records)).samples == [text] * 2


def test_replies_that_differ_only_in_a_picture_are_no_copies(saved):
    drawn = {"type": "image_generation_call", "revised_prompt": "An owl at night"}
    items = [drawn | {"id": f"i{i}", "result": BLOB + end} for i, end in enumerate("aba")]
    path = saved([{"object": "response", "output": [item]} for item in items])
    assert dv.duplicates(dv.read(path)).redundant == 1


def test_replies_that_differ_only_in_hidden_reasoning_are_copies(saved):
    def reply(blob):
        parts = [{"type": "redacted_thinking", "data": blob}, {"type": "text", "text": TEXTS[0]}]
        return {"result": {"message": {"role": "assistant", "content": parts}}}

    assert dv.duplicates(dv.read(saved([reply(BLOB), reply(BLOB + "a")]))).redundant == 1


def test_a_file_with_one_line_is_read_like_one_with_more(saved):
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    assert dv.read(saved([{"messages": turns}])).samples == ["Hi.\nHello."]
    assert dv.read(saved([response("Hi.") | {"tools": [{"type": "mcp"}]}])).samples == ["Hi."]
    assert dv.read(saved([{"resps": [TEXTS]}]), column="resps.*.*").samples == TEXTS


def test_an_answer_under_two_names_stands_once(saved):
    asked = {"instruction": "Name a fruit.", "input": "", "output": "Pear"}
    path = saved([asked | {"response": "Pear"}, asked | {"response": "Plum"}])
    assert dv.read(path).samples == ["Name a fruit.\nPear", "Name a fruit.\nPear\nPlum"]


def test_each_star_opens_a_list(saved):
    path = saved([{"resps": [TEXTS[:2]]}, {"resps": [[TEXTS[2]], [], [TEXTS[3]]]}])
    assert dv.read(path, column="resps.*.*").samples == TEXTS
    assert dv.read(path, column="resps").samples == ["\n".join(TEXTS[:2]), "\n".join(TEXTS[2:])]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize(("beside", "column"), [({}, None), ({}, "text"), ({"n": 1}, "text")])
def test_empty_rows_at_the_top_are_skipped(saved, name, beside, column):
    data = dv.read(saved([beside | {"text": t} for t in [""] * 300 + TEXTS], name), column=column)
    assert data.samples == TEXTS
    assert "skipped 300 empty rows" in data.notes


@pytest.mark.parametrize(
    "turn",
    [
        {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}], "content": None},
        {"function_call": {"name": "f", "arguments": '{"a": 1}'}},
        {"content": [{"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}]},
        {"parts": [{"functionCall": {"name": "f", "args": {"a": 1}}}]},
    ],
)
def test_a_call_is_written_out(saved, turn):
    records = [{"messages": [{"role": "assistant"} | turn]}] * 2
    assert dv.read(saved(records)).samples == ['f({"a": 1})'] * 2


def test_the_result_of_a_tool_is_not_the_users(saved):
    parts = [{"type": "tool_result", "content": "12 degrees"}, {"type": "text", "text": "Thanks"}]
    path = saved([{"messages": [{"role": "user", "content": parts}]}] * 2)
    assert dv.read(path, role="user").samples == ["Thanks"] * 2
    assert dv.read(path, role="tool").samples == ["12 degrees"] * 2


@pytest.mark.parametrize("at", [0, 3])
def test_a_reply_by_an_unknown_role_is_not_dropped(saved, cli, at):
    records = [chat(text) for text in TEXTS]
    records[at]["choices"][0]["message"]["role"] = "narrator"
    assert f"line {at + 1} has a turn by 'narrator'" in cli.error("score", saved(records))


def test_the_prompt_of_a_reply_is_the_users_turn(saved):
    path = saved(SHAPES["gemini's batch"])
    assert dv.read(path, role="user").samples == ["Say something or other."] * 4


@pytest.mark.parametrize(
    ("record", "path"),
    [
        (lambda a, b: {"prompt": f"Tell me of {a}", "outs": [{"gen": a}, {"gen": b}]}, "outs.gen"),
        (lambda a, b: {"model": "m", "outs": [{"gen": a}, {"gen": b}]} | USAGE, "outs.gen"),
        (lambda a, b: {"gen": a.replace(" ", "-"), "seconds": 0.5, "usage": USAGE}, "gen"),
        (lambda a, b: {"result": {"gen": a + b}, "stats": STATISTICS}, "result.gen"),
    ],
)
def test_an_unknown_shape_is_a_question(saved, cli, record, path):
    file = saved([record(*TEXTS[:2]), record(TEXTS[3], "And that is all.")])
    assert path in cli.error("score", file)
    assert "Owls" in dv.read(file, column=path).samples[0]


def test_a_list_of_strings_is_one_text_or_several(saved):
    path = saved([{"answers": TEXTS[:2]}, {"answers": TEXTS[2:]}])
    assert "answers.*" in "".join(dv.read(path).notes)
    assert dv.read(path, column="answers.*").samples == TEXTS


def test_columns_beside_a_choice_are_its_own(saved):
    data = dv.read(saved(SHAPES["several choices"]))
    assert list(data["choices.index"]) == [0, 1, 2, 0]


def test_several_embeddings_in_a_reply(saved, cli, oracle, rng):
    x = rng.normal(size=(6, 3))
    path = saved([{"data": [{"embedding": v} for v in part.tolist()]} for part in (x[:4], x[4:])])
    assert "--column data.embedding" in cli.error("score", path)
    assert cli.score(path, "--column", "data.embedding") == (6, pytest.approx(oracle(x)))
