"""Short texts in any number of classes, for timing. Their accuracy says nothing of real text."""

import random
import re
from collections import Counter

from stream_alp.messages.records import DatasetRow

EVENT_COUNT = 13_000
FILLER_WORD_COUNT = 9
KEYWORDS_PER_CLASS, KEYWORDS_PER_EVENT = 4, 2
# The most frequent words are filler, so they are not keywords.
KEYWORD_RANKS = slice(300, 3_300)


def generate_classes(read_stream, class_count):
    """Return tweets that contain keywords of their class. A class is named by two of them."""
    rng = random.Random(0)
    tweets = [re.findall(r"[a-z]{2,}", event.text.lower()) for event in read_stream("airline")]
    word_counts = Counter(word for tweet in tweets for word in tweet)
    vocabulary = [word for word, _ in word_counts.most_common()[KEYWORD_RANKS]]
    keywords_by_class = {}
    while len(keywords_by_class) < class_count:
        keywords = rng.sample(vocabulary, KEYWORDS_PER_CLASS)
        keywords_by_class["_".join(sorted(keywords[:2]))] = keywords
    classes, events = list(keywords_by_class), []
    for index in range(EVENT_COUNT):
        label = classes[index % class_count]
        words = rng.choice(tweets)[:FILLER_WORD_COUNT]
        words += rng.sample(keywords_by_class[label], KEYWORDS_PER_EVENT)
        rng.shuffle(words)
        events.append(DatasetRow(index, "default", " ".join(words), label=label))
    return events
