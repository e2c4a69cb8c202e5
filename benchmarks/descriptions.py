"""`guidance` for the streams whose classes are false and true, and misleading versions of it."""

_REVIEWS = (
    "A negative review from a disappointed customer.",
    "A positive review from a happy customer.",
)
_TWEETS = (
    "A complaint about a bad experience with an airline.",
    "Praise or thanks for a good experience with an airline.",
)
_MESSAGES = (
    "An ordinary personal or work message.",
    "Spam: an unsolicited advertisement, prize offer or scam.",
)
# The descriptions of false and of true. Each was written once, and not tuned.
DESCRIPTIONS = {
    "airline": _TWEETS,
    "inboxes_tweets": _TWEETS,
    "sentiment": _REVIEWS,
    "inboxes_reviews": _REVIEWS,
    "crowd_polarity": ("A negative review of a bad film.", "A positive review of a good film."),
    "stance": ("The author is against the target.", "The author is in favor of the target."),
    "sms_spam": _MESSAGES,
    "spam_assassin": _MESSAGES,
}
USELESS_DESCRIPTIONS = ("Press the left key for this one.", "See page four of the handbook.")
VARIATIONS = ("none", "plain", "useless", "reversed")


def create_guidance(stream, classes, variation):
    """Return the `guidance` setting. Classes with descriptive names need none in `plain`.

    In `reversed`, each class has the description, or else the name, of the next class.
    """
    names = [str(label).lower() if isinstance(label, bool) else str(label) for label in classes]
    descriptions = DESCRIPTIONS.get(stream.partition("+")[0])
    if variation == "useless":
        descriptions = [USELESS_DESCRIPTIONS[index % 2] for index in range(len(names))]
    elif variation == "reversed":
        first, *rest = descriptions or map(format_class_name, names)
        descriptions = [*rest, first]
    if variation == "none" or descriptions is None:
        return {}
    return dict(zip(names, descriptions, strict=True))


def format_class_name(label):
    return str(label).replace("_", " ")
