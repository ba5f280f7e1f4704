"""The teacher's chats as rows of ``messages``, to tune a language model on."""

from collections.abc import Iterator
from random import Random

from wayword.features.support.errors import WaywordError
from wayword.training.agent.chat import Chats
from wayword.training.agent.follower import FollowerChat, FollowerChats
from wayword.training.agent.prompts import Messages


def _said(reply: str) -> dict[str, str]:
    return {"role": "assistant", "content": reply}


def _walk(chat: FollowerChat, wrong_steps: range, random: Random) -> Iterator[Messages]:
    """Play a chat by the teacher, but for a wrong move at some steps. Yield each finished chat.

    A wrong move is never a reply to learn. Where the chat grows past it, it has the weight 0.
    Where the chat starts afresh, the teacher's reply stands in its place.
    """
    step, wrong_places, has_strayed = 0, set(), False
    while not chat.done:
        asked, right = chat.messages, chat.teacher
        if right is None:
            raise WaywordError(f"The split does not give the right replies for {chat.id}.")
        wrong = chat.wrong_moves if step in wrong_steps else []
        chat.step(random.choice(wrong) if wrong else right)
        if chat.done or len(chat.messages) <= len(asked):
            # Until it has strayed, it would only repeat the teacher's own walk.
            if has_strayed or not wrong_steps:
                weighted = enumerate([*asked, _said(right)])
                yield [m | {"weight": 0} if n in wrong_places else m for n, m in weighted]
        elif wrong:
            wrong_places.add(len(asked))
        step, has_strayed = step + 1, has_strayed or bool(wrong)


def teacher_chats(chats: Chats, astray: float, seed: int) -> Iterator[Messages]:
    """Yield each episode's chats. The share ``astray`` also has a walk that strays and recovers."""
    for item, route in chats.items.items():
        if not isinstance(chats, FollowerChats):
            asked = chats.episode(item).messages
            yield from ([*asked, _said(" ".join(text.split()))] for text in route.instructions)
            continue
        if len(route.path) > chats.max_steps:
            raise WaywordError(
                f"{item} takes {len(route.path)} steps, and agent.max_steps is {chats.max_steps}. "
                "Raise it."
            )
        random = Random(f"{seed} {item}")
        yield from _walk(FollowerChat(chats, item), range(0), random)
        if random.random() < astray:
            first = random.randrange(len(route.path))
            wrong_steps = range(first, first + random.randint(1, 2))
            yield from _walk(FollowerChat(chats, item), wrong_steps, random)
