"""A stream of template-generated messages to many inboxes, for demos and tests."""

import random
from collections.abc import Iterator
from itertools import count

from stream_alp.messages.records import DatasetRow

CLASSES = ("ham", "spam")
TENANTS = ("bakery", "clinic", "garage", "library", "school", "studio", "theatre", "outlet")

_TOPICS = {
    "prize": (
        "Congratulations, you have won|Final notice to claim|You were selected for|Act now for",
        "a free cruise|a cash prize|a luxury watch|a gift card|the jackpot|a new phone",
        "Click the link now!|Send your bank details.|Pay a small fee to collect.|Reply WIN.",
    ),
    "phishing": (
        "We have suspended|Unusual activity locked|Urgent: verify|You will lose",
        "your account|your wallet|your mailbox|your card|your parcel|your login",
        "Confirm your password here.|Enter your PIN to unlock.|Sign in within an hour!",
    ),
    "offers": (
        "Wholesale discount on|Clearance sale of|Bulk offer:|New catalogue of|Half price on",
        "winter coats|garden chairs|printer ink|running shoes|kitchen tiles|desk lamps",
        "Order while stocks last.|Ask for our price list.|Shipping is included.",
    ),
    "meetings": (
        "Can we move|Here are the notes from|A reminder about|I will be late for|Agenda for",
        "the staff meeting|the review|our call|the workshop|the planning day|the interview",
        "Does Tuesday suit you?|See you in the usual room.|Tell me what I missed.",
    ),
    "customers": (
        "I have a question about|Thank you for|Please cancel|I would like to change|Where is",
        "my booking|my order|my appointment|my membership|my invoice|my card payment",
        "Could you call me back?|Kind regards.|I can come in on Friday.|The receipt is attached.",
    ),
}
_PHRASES = {topic: [part.split("|") for part in parts] for topic, parts in _TOPICS.items()}
_OPENINGS = ("", "", "Hello. ", "Hi there. ", "Good morning. ", "Dear team. ", "Quick note. ")
_ALL_ENDINGS = [ending for parts in _PHRASES.values() for ending in parts[2]]


def messages(seed: int = 0, tenants: int = len(TENANTS)) -> Iterator[DatasetRow]:
    """Yield labeled messages to `tenants` tasks, without end. Every fourth task accepts offers."""
    rng = random.Random(seed)
    for row_number in count():
        tenant = rng.randrange(tenants)
        topic = rng.choices(list(_PHRASES), weights=(2, 2, 2, 4, 4))[0]
        start, subject, ending = map(rng.choice, _PHRASES[topic])
        if rng.random() < 0.3:
            ending = rng.choice(_ALL_ENDINGS)
        is_spam = topic in ("prize", "phishing") or (topic == "offers" and tenant % 4 != 3)
        text = f"{rng.choice(_OPENINGS)}{start} {subject}. {ending} Ref {rng.randrange(10**4)}"
        suffix, name_index = divmod(tenant, len(TENANTS))
        task = f"{TENANTS[name_index]}-{suffix}" if suffix else TENANTS[name_index]
        yield DatasetRow(f"m{row_number}", task, text, label=CLASSES[is_spam])
