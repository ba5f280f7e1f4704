"""An agent's client against mocks, on loopback, of the ways in which real servers answer."""

import itertools
import random
import socket
import threading

import pytest
from chat_server import Response, chat_server, completion
from pydantic import ValidationError

from wayword import WaywordError
from wayword.features.support.errors import BudgetError, ServerError
from wayword.features.support.files import fingerprint, publish_json
from wayword.training.agent.chat import Chat, Chats
from wayword.training.agent.client import Server
from wayword.training.agent.episodes import EpisodeRunner
from wayword.training.agent.follower import chosen_action
from wayword.training.agent.prompts import Prompt
from wayword.training.agent.replies import NotAsked, Replies
from wayword.training.agent.settings import AgentSettings

KEY = "sk-invented-for-this-test"
GOOD = "Action: 1"


def messages_of(item):
    return [{"role": "user", "content": f"Walk route {item}."}]


def item_of(request):
    return int(request["messages"][0]["content"].strip(".").split()[-1])


def error(status, message, **more):
    return Response({"error": {"message": message, **more}}, status)


def answer(message, ending="stop", **more):
    return Response({"choices": [{"message": message, "finish_reason": ending}], **more})


class Stop(threading.Event):
    """Notes each wait, and takes no time over it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, seconds):
        self.waits.append(seconds)


@pytest.fixture
def server():
    with chat_server(lambda _: completion(GOOD)) as running:
        yield running


@pytest.fixture
def play(server, tmp_path):
    """Play episodes of one choice each, and return the transcript."""

    def played(count=6, messages=messages_of, stop=None, **given):
        class OneChoice(Chat):
            prediction, options = None, (GOOD,)

            def __init__(self, chats, item):
                super().__init__(chats, item)
                self._ask(Prompt(messages(item), ""))

            def _read(self, reply):
                return chosen_action(reply, [1])

            def _act(self, found, reply):
                self.done = True

            def _reminder(self):
                return "Again."

        chats = Chats(dict.fromkeys(map(str, range(count))))
        chats.chat = OneChoice
        settings = AgentSettings(**{"model": "m", "base_url": server.url} | given)
        replies = Replies(settings, tmp_path)
        replies.stop = stop or Stop()
        return EpisodeRunner(settings, chats, chats.ids, replies).finish()[1]

    return played


def billed(server, behave):
    """Have the server behave so, and return the list to which it adds each response's tokens."""
    bill = []

    def billing(request):
        response = behave(request)
        used = response.body.get("usage", {})
        bill.append(used.get("total_tokens") or sum(used.values()))
        return response

    server.behave = billing
    return bill


def tokens(rows):
    return sum(row["prompt_tokens"] + row["reply_tokens"] for row in rows)


def gemini(thinking):
    """Its thinking counts against the limit, and shows only in the total."""

    def behave(request):
        if thinking >= request["max_tokens"]:
            used = {"prompt_tokens": 5, "completion_tokens": 0}
            used["total_tokens"] = request["max_tokens"] + 2
            return answer({"role": "assistant"}, "length", usage=used)
        used = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8 + thinking}
        return answer({"content": GOOD}, usage=used)

    return behave


def test_hidden_thinking_is_counted_and_held_to_the_budget(play, server):
    bill = billed(server, gemini(900))
    with pytest.raises(BudgetError, match="has used 3,632 tokens"):
        play(token_budget=4000)
    assert sum(bill) == 3632
    rows = play(prompt_price=0, reply_price=1e6)
    assert tokens(rows) == sum(bill) and [row["cost"] for row in rows] == [903] * 6


def test_by_default_a_model_that_thinks_gets_room_to_answer(play, server):
    bill = billed(server, gemini(3000))
    rows = play(concurrency=1)
    assert [row["action"] for row in rows] == [1] * 6 and tokens(rows) == sum(bill)
    assert [request["max_tokens"] for request in server.requests] == [1024] + [16_384] * 6
    assert play() == rows and len(server.requests) == 7


@pytest.mark.parametrize("thought", [{"reasoning_content": "So"}, {"content": "<think>So"}])
def test_a_limit_that_cuts_most_replies_stops_the_run_early_and_once(play, server, thought):
    used = {"prompt_tokens": 5, "completion_tokens": 200}
    server.behave = lambda _: answer(thought, "length", usage=used)
    for _ in range(2):
        with pytest.raises(ServerError, match=r"Raise agent\.max_tokens"):
            play(500, max_tokens=200, concurrency=1)
        assert len(server.requests) == 18


def test_one_reply_that_thinks_to_the_limit_ends_only_its_episode(play, server):
    server.behave = lambda request: gemini(10**6 if item_of(request) == 2 else 10)(request)
    rows = play()
    assert [row["item"] for row in rows if row["cut"]] == ["2", "2"]
    assert sum(item_of(request) == 2 for request in server.requests) == 3


def reasoning_model(request):
    """As OpenAI's and Gemini's refuse what other servers take."""
    if "max_tokens" in request:
        return error(400, "Use 'max_completion_tokens' instead.", param="max_tokens")
    if "temperature" in request:
        return error(400, "'temperature' does not support 0 with this model.")
    if "seed" in request:
        return Response([error(400, 'Unknown name "seed": Cannot find field.').body], 400)
    return completion(GOOD)


def test_the_defaults_give_way_to_the_server_and_given_settings_do_not(play, server):
    server.behave = reasoning_model
    assert len(play(retries=0)) == 6
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert len(play(temperature=None)) == len(play(model="n", temperature=None, seed=None)) == 6
    for given in ({"temperature": 0.5}, {"temperature": None, "seed": 3}):
        with pytest.raises(ServerError, match=f"Change agent.{[*given][-1]}") as refusal:
            play(**given)
        assert "run it again" not in str(refusal.value)


def test_a_budget_reserves_the_limit_under_either_name_and_needs_one(play, server):
    bill = billed(server, lambda request: completion(GOOD, reply_tokens=25_000))
    with pytest.raises(BudgetError):
        play(options={"max_completion_tokens": 25_000}, token_budget=60_000)
    assert sum(bill) == 50_200 and "max_tokens" not in server.requests[0]
    with pytest.raises(ValidationError, match="a budget needs max_tokens"):
        play(max_tokens=None, token_budget=60_000)


def test_a_budget_learns_what_an_image_costs(play, server):
    def with_images(item):
        image = {"type": "image_url", "image_url": {"url": item}}
        return [{"role": "user", "content": [image] * (int(item) + 1)}]

    def behave(request):
        used = {"prompt_tokens": 14_000 * len(request["messages"][0]["content"])}
        return answer({"content": GOOD}, usage=used | {"completion_tokens": 3})

    bill = billed(server, behave)
    with pytest.raises(BudgetError):
        play(messages=with_images, token_budget=100_000)
    assert 14_000 < sum(bill) <= 100_000


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_discarded_the_budget_holds_and_the_transcript_is_the_bill(play, server, seed):
    draw = random.Random(seed)
    bill = billed(
        server,
        lambda _: completion(GOOD, draw.choice(["stop", "abort", "error"]), draw.randint(1, 1000)),
    )
    for budget in (5000, 5000, 9000):
        with pytest.raises(BudgetError) as spent:
            play(20, token_budget=budget, retries=100)
        assert f"has used {sum(bill):,} tokens" in str(spent.value)
        assert budget - 2500 < sum(bill) <= budget
    assert tokens(play(20, retries=100)) == sum(bill)


def test_a_prompt_that_two_items_share_is_paid_for_and_counted_once(play, server):
    bill = billed(server, server.behave)
    assert tokens(play(messages=lambda item: messages_of(int(item) % 2))) == sum(bill) == 220


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (error(400, "The prompt was filtered.", code="content_filter"), "The prompt was filtered."),
        (completion(GOOD, "content_filter"), "content_filter"),
        (answer({}, "content_filter: RECITATION"), "content_filter: RECITATION"),
        (answer({"content": None, "refusal": "I cannot help."}), "I cannot help."),
    ],
)
def test_one_filtered_prompt_ends_one_episode_and_all_are_no_score(play, server, response, reason):
    server.behave = lambda request: response if item_of(request) == 3 else completion(GOOD)
    lost = [(row["item"], row["refusal"]) for row in play() if not row["readable"]]
    assert lost == [("3", reason)] * 2
    play()
    assert len(server.requests) == 7
    server.behave = lambda _: response
    with pytest.raises(ServerError, match=f"was refused: '{reason}'"):
        play(model="other")
    server.behave = lambda _: completion(GOOD)
    assert all(row["readable"] for row in play(model="other"))


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (completion(None, reply_tokens=0), "no whole reply"),
        (completion(None, reply_tokens=5), "reasoning_content"),
        (Response({"error": {"message": "The provider went away."}}), "The provider went away"),
        (Response("<html>Log in</html>"), "Log in"),
    ],
)
def test_a_server_that_gives_nothing_has_failed_until_it_is_well(play, server, response, cause):
    server.behave = lambda _: response
    with pytest.raises(ServerError, match=cause) as failure:
        play(retries=1)
    assert "context" not in str(failure.value)
    server.behave = lambda _: completion(GOOD)
    assert [row["action"] for row in play()] == [1] * 6


@pytest.mark.slow
def test_replies_of_which_none_can_be_read_are_no_score(play, server):
    server.behave = lambda _: completion("The service is paused.")
    with pytest.raises(ServerError, match=r"No reply could be read.*paused"):
        play(500, concurrency=1)
    assert len(server.requests) == 100
    server.behave = lambda _: completion(GOOD)
    assert [row["action"] for row in play()] == [1] * 6


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (error(400, "This model's maximum context length is 4096 tokens."), "agent.max_steps"),
        (completion("Let me", "length", 30), "longer context"),
        (error(400, "Unknown field: effort."), "agent.options"),
        (error(401, "Bad key."), "agent.key_variable"),
        (Response({"error": {"message": "No key.", "code": 401}}), "agent.key_variable"),
        (error(404, "No such model."), "agent.model"),
        (error(429, "You exceeded your quota.", code="insufficient_quota"), "credit"),
    ],
)
def test_a_lasting_failure_is_sent_once_and_names_its_setting(play, server, response, advice):
    server.behave = lambda _: response
    with pytest.raises(ServerError, match=advice) as failure:
        play(concurrency=1, max_tokens=100)
    assert len(server.requests) == 1 and "run it again" not in str(failure.value)


def test_episodes_that_end_well_after_a_stop_make_no_partial_score(play, server):
    """Nine silent episodes of ten stop the run, and the tenth then tips the balance back."""
    stop = Stop()

    def behave(request):
        if item_of(request) == 0:
            assert threading.Event.wait(stop, 60)
            return completion(GOOD)
        return completion(GOOD, "content_filter")

    server.behave = behave
    with pytest.raises(ServerError, match="no answer in 9 of"):
        play(100, concurrency=2, stop=stop)


def test_a_function_that_exits_is_a_failure(play):
    with pytest.raises(ServerError, match="SystemExit"):
        play(function="sys:exit", base_url=None)


def test_content_may_come_in_chunks(play, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Action: 7"}]}
    chunks = [thought, {"type": "text", "text": "Action"}, {"type": "text", "text": ": 1"}]
    server.behave = lambda _: answer({"content": chunks})
    assert [row["reply"] for row in play(1)] == [GOOD] and len(server.requests) == 1


@pytest.mark.parametrize(
    ("response", "least"),
    [
        (error(429, "Slow down."), [0.5, 1, 2, 4, 8, 16, 32, 60]),
        (Response({}, 429, (("Retry-After", "90"),)), [90] * 8),
        (error(429, "Slow down.", details=[{"retryDelay": "70.5s"}]), [70.5] * 8),
        (Response({}, 429, (("Retry-After", "86400"),)), []),
    ],
)
def test_retries_outlast_a_limit_by_the_minute(play, server, response, least):
    server.behave = lambda _: response
    with pytest.raises(ServerError, match="run it again"):
        play(1, stop=(stop := Stop()))
    assert all(low <= wait <= 1.25 * low for low, wait in zip(least, stop.waits, strict=True))


def test_nothing_is_sent_again_after_a_stop(server, tmp_path):
    settings = AgentSettings(model="m", base_url=server.url)
    replies = Replies(settings, tmp_path)
    server.behave = lambda _: replies.stop.set() or Response({}, 429, (("Retry-After", "500"),))
    with pytest.raises(NotAsked):
        replies.get(messages_of(0), Server(settings))
    assert len(server.requests) == 1


def test_a_failure_to_connect_gives_its_cause(play, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ServerError, match="refused"):
            play(1, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=0)
    with pytest.raises(ServerError, match=r"SSL|handshake"):
        play(1, base_url=server.url.replace("http", "https"), retries=0, timeout=0.5)


def serving(**names):
    return lambda _: Response(completion(GOOD).body | names)


def test_two_models_make_no_score(play, server):
    server.behave = serving(model="first")
    play(3)
    server.behave = serving(model="second")
    with pytest.raises(ServerError, match=r"as first and as second.*agent\.server"):
        play()
    assert {row["model"] for row in play(server="afresh")} == {"second"}
    server.behave = serving(model="first")
    assert {row["model"] for row in play()} == {"first"}
    names = itertools.cycle("ab")
    server.behave = lambda request: serving(model=next(names))(request)
    with pytest.raises(ServerError, match="two models"):
        play(server="mixed")


def test_a_fingerprint_may_rotate_but_not_change_between_runs(play, server):
    server.behave = serving(system_fingerprint="fp_a")
    play(3)
    server.behave = serving(system_fingerprint="fp_b")
    with pytest.raises(ServerError, match=r"fp_a, and now has fp_b.*agent\.same_model"):
        play()
    assert {row["fingerprint"] for row in play(same_model=True)} == {"fp_a", "fp_b"}
    server.behave = lambda request: serving(system_fingerprint=f"fp{item_of(request)}")(request)
    assert len(play(3, model="hosted")) == 3 and len(play(model="hosted")) == 6


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_replies_that_release_0_3_kept_are_found_by_either_name(play, server, tmp_path, host):
    for item, (text, count) in enumerate([(GOOD, 4), (GOOD, 4), ("", 0)]):
        request = {"model": "m", "temperature": 0, "max_tokens": 1024}
        request["messages"] = messages_of(item)
        key = fingerprint([server.url.replace("127.0.0.1", host)], request)
        kept = {"text": text, "cut": False, "prompt_tokens": 9, "reply_tokens": count}
        publish_json(tmp_path / key[:2] / f"{key}.json", kept)
    for address in (server.url, server.url.replace("127.0.0.1", "localhost")):
        assert [row["action"] for row in play(3, base_url=address)] == [1] * 3
    assert list(map(item_of, server.requests)) == [2]


def test_a_key_goes_only_to_the_server_that_it_is_for(play, server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.delenv("MINE", raising=False)
    play(1)
    assert KEY not in str(server.headers) and "Authorization" not in server.headers
    with pytest.raises(WaywordError, match="MINE must hold"):
        play(2, key_variable="MINE")
    monkeypatch.setenv("MINE", "my-own-key")
    play(2, key_variable="MINE")
    assert server.headers["Authorization"] == "Bearer my-own-key" and KEY not in str(server.headers)

    def headers(address):  # which sends nothing
        return Server(AgentSettings(base_url=address)).headers

    assert len(headers("https://api.openai.com/v1")) == 3
    assert headers("http://api.openai.com/v1") == headers("https://api.openai.com.invalid") == {}


@pytest.mark.parametrize(
    "options", [{"api_key": "x"}, {"extra_headers": {"a": "b"}}, {"provider": {"mine": KEY}}]
)
def test_a_key_among_the_options_is_refused(options):
    with pytest.raises(ValidationError, match="must hold no key"):
        AgentSettings(options=options)
    assert AgentSettings(options={"prompt_cache_key": "r2r", "reasoning_effort": "low"}).options
