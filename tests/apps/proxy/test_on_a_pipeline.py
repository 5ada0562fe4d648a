"""The proxy with `--url`: steps, recall, usage and a task's end go through Kafka and Redis."""

from forebay.client.connecting import open_backend
from support.provider_replies import Use
from support.proxy import Agent, proxying
from support.servers import eventually


def test_a_conversation_on_a_pipeline(upstream, live_address, live_client, space):
    live_client.wait(
        space, [live_client.put(space, id="db", source="memory", text="The event store runs on PostgreSQL.")]
    )
    reads = [[Use("read") for _ in range(count)] for count in (3, 3, 2, 1)]
    upstream.script(*reads, [Use("forebay_recall", {"query": "zone1r30"})], ["Done."], ["Bye."])
    with proxying(upstream.url, backend=open_backend(live_address), budget=5000, strict=True) as proxy:
        agent = Agent(proxy.url, "anthropic", stream=True, space=space, task="t")
        agent.say("What does the event store run on? Read its log.")
        assert [agent.call() for _ in range(4)][-1] == ("Done.", [])
        agent.sdk = agent.sdk.with_options(default_headers={"x-forebay-end-task": "true"})
        agent.say("Thanks.")
    assert b"PostgreSQL" in upstream.seen[0].raw
    assert [b"secret1r30x" in seen.raw for seen in upstream.seen[4:]] == [False, True, True]
    eventually(lambda: sum(bool(past.usage) for past in live_client.requests(space).items) == 7, "the usage")
    eventually(lambda: live_client.candidates(space, scope={"task": "t"}).total == 0, "the task's end")


def test_a_note_outlives_its_proxy_and_the_transcript_does_not(upstream, live_address, live_client, space):
    upstream.script([Use("remember", {"text": "Our staging host is heron-4."})], ["Noted."], ["Done."])
    for format, text in (
        ("anthropic", "Remember that our staging host is heron-4."),
        ("openai-chat", "Which staging host?"),
    ):
        with proxying(upstream.url, backend=open_backend(live_address), memory=True, strict=True) as proxy:
            Agent(proxy.url, format, stream=True, space=space, scope="user=ana").say(text)
    assert b"heron-4" in upstream.seen[-1].raw
    eventually(lambda: live_client.candidates(space).total == 1, "the turns to be erased")
