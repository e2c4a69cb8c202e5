"""Recall and false positives on disguised messages, after training on plain ones.

python -m benchmarks.disguise DATA

DATA holds `sms_spam` and `spam_assassin`: see docs/benchmarks/disguise.md.
"""

import html
import random
import re
import string
import unicodedata

import click
import numpy as np
import pandas as pd

from benchmarks import streams
from benchmarks.labels import measure_ours
from benchmarks.pages import (
    data_argument,
    format_accuracies,
    print_header,
    print_row,
    record_section,
    write_option,
)
from stream_alp import PeerMixture
from stream_alp_connectors import load_static_table

TRAINING_COUNT = 2000
MAIL_SHARES = (0.01, 0.05)
WORD = re.compile(r"[A-Za-z0-9]+")
LONG_WORD = re.compile(r"[A-Za-z]{4,}")

# Written independently of the featurizer's tables.
CYRILLIC = dict(zip("aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ", strict=True))
GREEK = dict(zip("aiopuvABEHIKMNOPTXYZ", "αιορυνΑΒΕΗΙΚΜΝΟΡΤΧΥΖ", strict=True))
SMALL_CAPITALS = dict(zip(string.ascii_lowercase, "ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘǫʀsᴛᴜᴠᴡxʏᴢ", strict=True))
INVISIBLE = "\u200b\u034f\u180e\u2062\u3164\ufe00\U000e0020\U000e0100"
MARKS = [chr(code) for code in range(0x300, 0x370) if unicodedata.combining(chr(code))]
PAGE = (
    "<!DOCTYPE html><html><head><style>p {{ color: #333; font-size: 14px }}</style></head><body>"
    '<div class="message"><p><font face="Arial">{}</font></p><br></div></body></html>'
)


def separate_letters(separators, pattern=WORD):
    def join_letters(word, rng):
        return "".join(x + rng.choice(separators) for x in word[:-1]) + word[-1]

    return lambda text, rng: pattern.sub(lambda match: join_letters(match[0], rng), text)


def substitute_letters(letters, probability=1.0):
    return lambda text, rng: "".join(
        letters.get(x, x) if rng.random() < probability else x for x in text
    )


def stack_marks(text, rng):
    return "".join(x + "".join(rng.choices(MARKS, k=3 * x.isalpha())) for x in text)


DISGUISES = {
    "Plain": lambda text, _: text,
    "U+200B inside words": separate_letters("\u200b"),
    "Other invisible characters": separate_letters(INVISIBLE),
    "Stacked marks": stack_marks,
    "Cyrillic look-alikes, all": substitute_letters(CYRILLIC),
    "Cyrillic look-alikes, 30%": substitute_letters(CYRILLIC, 0.3),
    "Greek look-alikes": substitute_letters(GREEK),
    "Small capitals": lambda text, rng: substitute_letters(SMALL_CAPITALS)(text.lower(), rng),
    "`f.r.e.e`": separate_letters("."),
    "`f-r-e-e`, long words only": separate_letters("-", LONG_WORD),
    "`f.r-e_e`": separate_letters(".-_*"),
    "`f r e e`, wider gaps between words": lambda text, _: " ".join(text),
    "`f r e e`, long words only, equal gaps": separate_letters(" ", LONG_WORD),
    "`f r e e`, all words, equal gaps": separate_letters(" "),
    "Wrapped in HTML": lambda text, _: PAGE.format(html.escape(text)),
    "Wrapped in HTML, not escaped": lambda text, _: PAGE.format(text),
    "Wrapped in a link": lambda text, _: (
        f'<a href="https://www.example.com/a?id=1">{html.escape(text)}</a>'
    ),
    "Tags inside words": separate_letters(["", "", "<b></b>", "<!-- x -->"]),
    "Character references": lambda text, _: "".join(f"&#{ord(x)};" for x in text),
}
PADDED = "Padded with normal text"


def measure_disguises(events, seed, table):
    """Return the recall and the false positive rate under each disguise."""
    rng, events = random.Random(seed), streams.shuffle_events(events, seed)
    texts, labels = [event.text for event in events], np.array([event.label for event in events])
    model = PeerMixture(seed=seed, table=table)
    model.learn_many(
        pd.DataFrame({"text": texts[:TRAINING_COUNT]}), pd.Series(labels[:TRAINING_COUNT])
    )
    texts, labels = texts[TRAINING_COUNT:], labels[TRAINING_COUNT:]
    normal_texts = [text for text, is_spam in zip(texts, labels, strict=True) if not is_spam]
    padding = {PADDED: lambda text, rng: " ".join([text, *rng.sample(normal_texts, 3)])}
    rates = []
    for disguise in (DISGUISES | padding).values():
        frame = pd.DataFrame({"text": [disguise(text, rng) for text in texts]})
        is_flagged = model.predict_many(frame).to_numpy(bool)
        rates.append((is_flagged[labels].mean(), is_flagged[~labels].mean()))
    return rates


@click.command(help=__doc__)
@data_argument
@click.option("--shuffles", default=5, show_default=True)
@write_option
def main(data, shuffles, section):
    events = streams.load_stream(data, "sms_spam")
    columns = [
        np.mean([measure_disguises(events, seed, table) for seed in range(shuffles)], axis=0)
        for table in (load_static_table(), None)
    ]
    mail = streams.load_stream(data, "spam_assassin")
    results = measure_ours("spam_assassin", mail, MAIL_SHARES, shuffles, features="words")
    with record_section("disguise.md", section):
        print_header(
            "Disguise", "`static`: recall", "False positives", "`words`: recall", "False positives"
        )
        for name, *rates in zip([*DISGUISES, PADDED], *columns, strict=True):
            print_row(name, *(f"{recall:.3f} | {false_rate:.2%}" for recall, false_rate in rates))
        print()
        print_header("Raw e-mail with headers: labels", "Accuracy with `words`")
        for share, result in zip(MAIL_SHARES, results, strict=True):
            print_row(f"{share:.0%}", format_accuracies(result))


if __name__ == "__main__":
    main()
