"""From a VLM's votes to a snapshot's state, and to whether two wrong snapshots give the same answer."""

from collections import Counter
from collections.abc import Sequence

from trajprobe.probes.records import Reading
from trajprobe.probes.verdicts import Comparison
from trajprobe.probes.vlm.replies import SameReply, StateReply

COMPARE_FPS = 2


def voted_reading(replies: Sequence[StateReply]) -> Reading:
    """The state that most votes name. Without a majority no answer has been made out, so it is unreadable."""
    votes = [reply.state for reply in replies]
    state, count = Counter(votes).most_common(1)[0]
    if 2 * count <= len(votes):
        return Reading(state="unreadable", evidence=["the votes have no majority"], votes=votes)
    reply = replies[votes.index(state)]
    answer = [reply.answer] if reply.answer and state != "unreadable" else None
    return Reading(state=state, answer=answer, evidence=[reply.reasoning], votes=votes)


def voted_comparison(replies: Sequence[SameReply]) -> Comparison:
    votes = [reply.same_answer for reply in replies]
    same = 2 * sum(votes) > len(votes)
    return Comparison(same=same, votes=votes, evidence=replies[votes.index(same)].reasoning)
