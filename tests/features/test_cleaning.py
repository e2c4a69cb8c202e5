import random
import string
import unicodedata

import numpy as np
import pandas as pd
import pytest

from stream_alp import PeerMixture
from stream_alp.features import featurize_events, normalize_text, rows_of_dicts, split_tokens
from stream_alp.features._kernels.characters import index_by_code_point
from stream_alp.features._kernels.confusables import LOOK_ALIKES, STYLED_LETTERS, WEAK_LOOK_ALIKES
from stream_alp.features._kernels.english_words import ENGLISH_WORDS
from stream_alp.features._kernels.segmentation import MAX_RUN_LENGTH
from stream_alp.messages.records import Event
from tests.features.reference import compute_row, to_row_dicts

FRAGMENTS = [
    *("<", ">", "</", "<b>", "</b>", "<p ", "<!--", "-->", "<style>", "</style>", "=", '"', "＜"),
    *("<a href=x://a.b>", "<i style=display:none>", "</i>", "&", "&#", "x3b1", ";", "&szlig;"),
    *("f.r.e.e", "a b c d", "a\u200ab\u200ac\u200ad", "a…b…c…d", "free", "Text", " ", " ", "."),
    *"aeNİßﬁ½ΝνϲаВжᴀ⒜𝐟é'’日ก\u0e49\u0301\u0336\u1ab0\u200b\u3164\u00a0\U000e0041",
]


def featurize(texts):
    return to_row_dicts(rows_of_dicts(texts, ()))


def generate_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randrange(1, 25))) for _ in range(count)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f\u200br\u034fe\u180ee\u3164\U000e0041\U000e01efs\uffa0t", "freest"),
        ("ฟรี\u200bวันนี้", "ฟรีวันนี้"),
        ("f\u0336r\u0336e\u0336e\u0336 c\u0332a\u0332sh", "free cash"),
        ("fre\u0301\u0302\u0303e ca\u0308\u1ab0\u0489sh नमस्ते", "free cash नमस्ते"),
        ("f\u0301r\u0301e\u0301e\u0301 t\u0301", "free t"),
        ("ғʀᴇᴇ ᴘʀɪᴢᴇ 🅦🅘🅝 🆆🅸🅽 ⒲⒤⒩ 𝐰𝐢𝐧 𝓌𝒾𝓃", "free prize win win win win win"),
        ("frее ϲаsh ΝOW ½ а сору", "free cash now ½ a copy"),
        ("get your сору now", "get your copy now"),
        ("Ꭱеԁ ꓮсе", "red ace"),
        ("wın а prіze bo×", "win a prize box"),
        ("Купите vіagra прямо сейчас", "Купите viagra прямо сейчас"),
        ("f.r.e.e t.o w.i.n £9.0.0, v1.2", "free to win £900 v1 2"),
        ("get f_r_e_e c-a-s-h", "get free cash"),
        ("I'm f r e e now", "i m free now"),
        ("w i n   a   p r i z e !", "win a prize !"),
        ("f - r - e - e c★a★s★h", "free cash"),
        ("f\u200ar\u200ae\u200ae t\u200ao a ½", "free to a ½"),
        ("f.r-e_e", "free"),
        ("f.\u200br.е.e", "free"),
        ("п р и в е т", "привет"),
        ("v i a g r a, r i n g t o n e", "viagra ringtone"),
        ("C l a i m y o u r p r i z e, c a l l 0 8 0 0 n o w", "claim your prize call 0800 now"),
        ("t h e z q x k v f r o m a f r i e n d", "the zqxkv from a friend"),
        ("<p>one</p><P>two<br/>three", "one two three"),
        ("fr<b></b>e<!-- <b> -->e<x-y z>s<o:p>t", "freest"),
        ("<style>p {a: b}</style><script>a</b>c</SCRIPT>text", "text"),
        ('<?xml version="1.0"?><!DOCTYPE html><img alt="a > b">text', "text"),
        ('<font face="open>text', "text"),
        ('fr<span style="display: none">zz</span>ee', "free"),
        ('see <a href="https://a-b.example/c?d">this</a>', "see abexample this"),
        ('fr<a href="https://example">e</a>e', "free"),
        ("<br>a < b <name@host> <https://host>", "a b name host https host"),
        ("<b>it&#39;s &lt;b&gt; &amp;lt;</b>", "it s lt b gt lt"),
        ("&#102;&#x72;&#1077e&nbsp;caf&Eacute; gro&szlig; &#128;5", "free café gross €5"),
        ("&#105;t&#39;s &#38; so", "it s so"),
        ("<br><!-- open comment", "! open comment"),
        ("<br><style> unclosed", "unclosed"),
    ],
)
def test_disguise_is_removed(text, expected):
    assert featurize([text]) == [compute_row(expected, None)]


@pytest.mark.parametrize(
    "text",
    [
        "Hi <user>, write to <name@host> or <a@b.c> if a < b and c > d <3",
        "if a <b and c> d, run copy <input> <table> <!-- unclosed",
        "AT&T &amp; Q&A; &lt;#&gt; it&#39;s &#; &#1114112; &unknown;",
        "the U.S.A. e.g. u r a star, 1.2.3.4, 1 2 3 4 5, a, b, c, d x x x x x %a %b %c %d",
        "it's a b c",
        "А роза упала на лапу Азора, и сор с нею",
        "ВОТ ТАК, ОК",
        "Купил iPhone, а он не работает",
        "Это cлово, а это cор и мусор",
        "Και το νέο iPhone είναι στο ΚΟΥΤΙ",
        "let α be the angle and ρ the density, 3×4",
        "Işık ılık, þú ert søt, łąka",
        "Ẹ̀kọ́ àti ọ̀rọ̀, Tiếng Việt, за́мок и мука́",
        "A和B和C和D 1️⃣2️⃣3️⃣ שָׁלוֹם น้ำ",
    ],
)
def test_plain_text_keeps_its_tokens(text):
    assert featurize([text]) == [compute_row(text, None)]


@pytest.mark.parametrize("table", [STYLED_LETTERS, LOOK_ALIKES, WEAK_LOOK_ALIKES], ids=range(3))
@pytest.mark.parametrize("suffix", ["", " ½"], ids=["in kernel", "normalized in Python"])
def test_each_table_entry_is_replaced_in_a_disguised_text(table, suffix):
    letters = index_by_code_point(table)
    texts = [f"frее wo{chr(code)}rd{suffix}" for code in letters]
    expected = [f"free wo{chr(letter)}rd{suffix}" for letter in letters.values()]
    assert featurize(texts) == [compute_row(text, None) for text in expected]
    assert all(unicodedata.category(chr(code)) != "Cn" for code in letters)


@pytest.mark.parametrize("disguised", ["f.r.e.e", "f - r - e - e", "<b>free", "&#102;ree", "frеe"])
def test_disguise_is_found_at_every_offset(disguised):
    prefixes = [first + " " * length for first in ("", "é ") for length in range(100)]
    assert featurize([prefix + disguised for prefix in prefixes]) == [
        compute_row(prefix + "free", None) for prefix in prefixes
    ]


def test_equal_gaps_keep_every_character_and_recover_most_words():
    rng, words = random.Random(0), ENGLISH_WORDS.split()[:2000]
    samples = [rng.choices(words, k=8) for _ in range(200)]
    samples.append(rng.choices(words, k=MAX_RUN_LENGTH // 2))
    recovered_count = 0
    for sample in samples:
        tokens = split_tokens(" ".join("".join(sample)))[1::2]
        assert "".join(tokens) == "".join(sample)
        recovered_count += tokens == sample
    assert recovered_count > 0.8 * len(samples)


def test_earlier_text_in_the_buffer_has_no_effect():
    texts = [string.ascii_letters, "f.r.e.e", "é" * 40, "ok"]
    assert featurize(texts) == [featurize([text])[0] for text in texts]


def test_row_does_not_depend_on_normalization_in_python_or_on_the_batch():
    texts = generate_texts(5000)
    rows = featurize(texts)
    assert rows == [featurize([text])[0] for text in texts]
    # The batch would normalize a second time, and `casefold` can expose a new composition.
    stable = [x for x in texts if normalize_text(normalize_text(x)) == normalize_text(x)]
    assert len(stable) > 0.9 * len(texts)
    assert featurize(stable) == featurize(list(map(normalize_text, stable)))
    assert rows == to_row_dicts(featurize_events([Event(1, "t", text) for text in texts]))
    # A row's capacity is reserved from the length of the text that the kernel receives.
    assert all(len(row) <= 2 * len(normalize_text(x)) for row, x in zip(rows, texts, strict=True))


def test_single_event_path_agrees_with_batch_path():
    texts = generate_texts(400)
    frame, model = pd.DataFrame({"text": texts}), PeerMixture()
    model.learn_many(frame, pd.Series(["free" in text for text in texts]))
    expected = model.predict_proba_many(frame)[True].to_numpy()
    assert np.ptp(expected) > 0.1
    actual = [model.predict_proba_one({"text": text})[True] for text in texts]
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "unit",
    ["<", "<!--", "<style>", '<a b="', "<b style=display:none>", "&", "&#0", "a.b ", "\u0336"],
)
def test_long_unterminated_input_is_read_to_its_end(unit):
    # A search that restarted at each unit would take minutes.
    [row] = featurize(["<br>" + unit * (500_000 // len(unit)) + " <br> end"])
    assert compute_row("end", None).keys() <= row.keys()
