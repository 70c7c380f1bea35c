"""Compares ids and decoded text with the `tokenizers` library, on published tokenizers and on ones trained here.

With --all it sweeps the long uniform blocks too and tries ten times the texts. With --speed FILE it times
both libraries on that text and on long words, on one thread each.
"""

import ctypes
import json
import os
import random
import sys
import tempfile
import time
import unicodedata
from pathlib import Path
from typing import Any

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from skiff import ROOT, Skiff
from tally import Tally

sk = Skiff()
tally = Tally()
scratch = tempfile.TemporaryDirectory()
THOROUGH = "--all" in sys.argv
TEXTS = 3000 if THOROUGH else 300
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2", "google-bert/bert-base-uncased"]
if THOROUGH:
    PUBLISHED += ["FacebookAI/roberta-base", "google-bert/bert-base-multilingual-cased"]
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = LLAMA3.replace("{1,3}", "")
PROSE = (ROOT / "CONTRIBUTING.md").read_text() + (ROOT / "docs/tutorial.md").read_text()
WORDS = PROSE.split()


def span(first, last):
    return [chr(code) for code in range(first, last + 1)]


EVERY = span(0, 0xD7FF) + span(0xE000, 0x33FFF) + span(0xE0000, 0xE01FF) + span(0xFFF00, 0x1000FF) + ["\U0010ffff"]
POOLS = [
    [" ", " ", "  ", "\n", "\r\n", "\t", "▁", *"\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff"],
    ["'s", "'S", "'ſ", "'LL", "'re", "n't", "'", " do not", "1", "2024", "٣", "½", "##", "<0x41>", ".", ",", "?!", "_"],
    span(0, 0x7F),
    span(0x80, 0x24F) + list("İıΣςẞǅﬁ\u212b\ufffd\ufdfa"),
    [c for c in EVERY if unicodedata.combining(c)],
    [*span(0x300, 0x345), *"aeoAEuαωеи\u0b47\u0b3e\u0b57\u0dd9\u0dcf\u0dca\U00011935\U00011930"],
    [c for c in EVERY if unicodedata.decomposition(c)],
    [*"\u1100\u1112\u1161\u1175\u11a7\u11a8\u11c2\u11c3가각힣"],
    span(0x4E00, 0x4E3F) + span(0x3041, 0x309F) + span(0x2B810, 0x2B830),
    [*span(0x1F600, 0x1F60F), "👩\u200d👩\u200d👧", "❤\ufe0f", "🇯🇵", "👍🏽"],
    EVERY,
    WORDS,
    [" " + word for word in WORDS],
]


def random_texts(count, extra=("x",)):
    chance = random.Random(count)
    for _ in range(count):
        pools = [*chance.sample(POOLS, chance.randint(1, 4)), *chance.sample([POOLS[0], extra], chance.randint(0, 2))]
        yield "".join(chance.choice(chance.choice(pools)) for _ in range(chance.choice([0, 1, 2, 5, 12, 40])))


CORPUS = [*PROSE.splitlines(keepends=True), *random_texts(500)]


def trained(model, alphabet=(), special=(), **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    trainer = trainers.WordPieceTrainer if isinstance(model, models.WordPiece) else trainers.BpeTrainer
    options: dict[str, Any] = {
        "initial_alphabet": list(alphabet),
        "special_tokens": list(special),
        "limit_alphabet": 400,
    }
    tokenizer.train_from_iterator(CORPUS, trainer(vocab_size=1500, show_progress=False, **options))
    return tokenizer


def changed(tokenizer, more_tokens=(), model=None, **parts):
    """A copy with other parts, and with more tokens in its model."""
    described = json.loads(tokenizer.to_str())
    described["model"].update(model or {})
    for token in more_tokens:
        described["model"]["vocab"].setdefault(token, len(described["model"]["vocab"]))
    copy = Tokenizer.from_str(json.dumps(described))
    for name, part in parts.items():
        setattr(copy, name, part)
    return copy


def with_added(tokenizer):
    """A copy with a token for each set of flags, and with some that overlap."""
    copy = changed(tokenizer)
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    tokens = [AddedToken(f"É{n}x", **{flag: bool(n >> i & 1) for i, flag in enumerate(flags)}) for n in range(32)]
    copy.add_tokens([*tokens, AddedToken("É1", normalized=False), AddedToken("xÉ", normalized=False), "the", "日本"])
    return copy


def split_then_bytes(pattern):
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), spell])


def families():
    begin = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    special = ["<unk>", "<s>", "</s>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    plain = trained(
        models.BPE(), alphabet, special, pre_tokenizer=split_then_bytes(LLAMA3), decoder=decoders.ByteLevel()
    )
    unmerged = ["Ġ" + word for word in WORDS[:400] if word.isascii()]
    post = processors.Sequence([processors.ByteLevel(), begin])
    yield "Llama 3", changed(plain, unmerged, {"ignore_merges": True}, post_processor=post)
    yield "Qwen2", changed(plain, unmerged, normalizer=normalizers.NFC(), pre_tokenizer=split_then_bytes(QWEN2))
    around = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    yield (
        "RoBERTa",
        changed(plain, pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=True), post_processor=around),
    )

    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    pieces = trained(models.BPE(unk_token="<unk>"), "\0", special, pre_tokenizer=pre_tokenizers.Metaspace())
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    fallback = {"byte_fallback": True, "fuse_unk": True}
    llama = changed(pieces, bytes_, fallback, decoder=decoders.Sequence(steps), post_processor=begin)
    older = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield "Llama 2", changed(llama, normalizer=older, pre_tokenizer=None)
    yield "Mistral", changed(llama, pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False))
    yield "some bytes", changed(pieces, bytes_[:0xE8], fallback, decoder=decoders.ByteFallback())
    for scheme in ("always", "first", "never"):
        splitter = pre_tokenizers.Sequence([pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme=scheme)])
        yield (
            f"Metaspace {scheme}",
            changed(pieces, pre_tokenizer=splitter, decoder=decoders.Metaspace(prepend_scheme=scheme)),
        )

    bert = trained(
        models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12),
        special=["[UNK]", "[CLS]", "[SEP]"],
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
        decoder=decoders.WordPiece(),
    )
    yield "BERT", bert
    yield "cased BERT", changed(bert, normalizer=normalizers.BertNormalizer(lowercase=False), decoder=None)


def transparent(**parts):
    """A tokenizer whose ids show each byte that its parts pass on, and where each word starts."""
    vocabulary = {token: n for n, token in enumerate([*sorted(pre_tokenizers.ByteLevel.alphabet()), "▁"])}
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitter = pre_tokenizers.Sequence([*parts.pop("splitters", []), spell, pre_tokenizers.Metaspace(split=False)])
    return changed(Tokenizer(models.BPE(vocabulary, [])), pre_tokenizer=splitter, **parts)


def single_parts():
    """Each with whether it depends on Unicode's tables."""
    for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "BertNormalizer", "Strip"):
        yield name, transparent(normalizer=getattr(normalizers, name)()), name != "Strip"
    for pattern in (r"\s+", r"\P{L}\p{N}?"):
        yield f"Replace {pattern}", transparent(normalizer=normalizers.Replace(Regex(pattern), "<>")), False
    for name in ("BertPreTokenizer", "Digits", "Punctuation", "WhitespaceSplit"):
        yield name, transparent(splitters=[getattr(pre_tokenizers, name)()]), name in ("BertPreTokenizer", "Digits")
    yield "the split of Llama 3", transparent(splitters=[pre_tokenizers.Split(Regex(LLAMA3), "isolated")]), True
    for rule in ("removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"):
        for name, delimiter in (("a string", " "), ("a class", Regex(r"[\p{N}e]")), ("empty matches", Regex(r"\s*"))):
            for invert in (False, True):
                splitter = pre_tokenizers.Split(delimiter, rule, invert)
                yield f"Split at {name}, {rule}, invert={invert}", transparent(splitters=[splitter]), False
    words = transparent()
    words.add_tokens([AddedToken("a", single_word=True)])
    yield "single_word", words, True


def load(peer):
    path = Path(scratch.name) / "made.json"
    peer.save(str(path))
    return sk.tokenizer_load(path)


def encode(own, text, **options):
    data = text.encode()
    with sk.scope():
        return sk.numpy(sk.tokenizer_encode(own, data, bytes=len(data), **options)).tolist()


def raw_call(name, size, *arguments):
    """The whole of a returned text, which the binding would cut at a zero byte."""
    function = sk.library[name]
    function.restype = ctypes.c_void_p
    return ctypes.string_at(function(*arguments), size.value).decode()


def compare_decoding(own, peer, ids, keep):
    size = ctypes.c_size_t()
    options = sk.struct("tokenizer_decode_options", keep_special=keep, bytes=size)
    # The peer fails to skip a special token that its normalizer changes, so it gets none to skip.
    skipped = {n for n, token in peer.get_added_tokens_decoder().items() if token.special and not keep}
    expected = peer.decode([one for one in ids if one not in skipped], skip_special_tokens=False)
    with sk.scope():
        tensor = sk.tensor(np.array(ids, np.int64))
        whole = raw_call("skf_tokenizer_decode_with", size, ctypes.c_void_p(own), tensor, ctypes.byref(options))
    assert whole == expected, f"{ids} gave {whole!r}, not {expected!r}"
    stream = ctypes.c_void_p(sk.text_stream_new(own, options))
    parts = [raw_call("skf_text_stream_next", size, stream, ctypes.c_int64(one)) for one in ids]
    parts.append(raw_call("skf_text_stream_end", size, stream))
    sk.text_stream_free(stream)
    assert "".join(parts) == expected, f"{ids} streamed {parts!r}, not {expected!r}"


def compare_ids(own, peer, text, special=True):
    expected = peer.encode(text, add_special_tokens=special).ids
    found = encode(own, text, no_special=not special)
    assert found == expected, f"{text[:200]!a} gave {found[:60]}, not {expected[:60]}"
    return expected


def compare(own, peer, decodes=True):
    added = [token.content for token in peer.get_added_tokens_decoder().values()]
    chance = random.Random(0)
    size = peer.get_vocab_size()
    assert sk.tokenizer_size(own) == size
    for n, text in enumerate(random_texts(TEXTS, [*added, *map(str.lower, added), "x"])):
        ids = compare_ids(own, peer, text, special=n % 4 > 0)
        if decodes and n % 3 == 0:
            compare_decoding(own, peer, ids, keep=n % 2 > 0)
            jumbled = [chance.choice([*ids, size, chance.randrange(size)]) for _ in range(8)]
            compare_decoding(own, peer, jumbled, keep=n % 2 > 0)


def sweep(own, peer):
    """Each code point after a letter and before a mark. A quick run takes all that are not in a long uniform block."""
    for start in range(0, len(SWEPT), 100):
        compare_ids(
            own, peer, "".join(f"a{c}\u0334 {c}1" if THOROUGH else f"a{c}\u0334 " for c in SWEPT[start : start + 100])
        )


BLOCKS = [(0x3400, 0xA400), (0xAC00, 0xF900), (0x12000, 0x16000), (0x17000, 0x1D000), (0x20000, 0x34000)]
SWEPT = [c for c in EVERY if THOROUGH or ord(c) % 61 == 0 or not any(a <= ord(c) < b for a, b in BLOCKS)]


def published():
    for name in PUBLISHED:
        try:
            path = hf_hub_download(name, "tokenizer.json")
        except Exception as error:  # noqa: BLE001
            print(f"skipped {name}, which cannot be had: {type(error).__name__}")
        else:
            yield name, Tokenizer.from_file(path)


def compare_with_transformers(name, own):
    from transformers import AutoTokenizer

    original = AutoTokenizer.from_pretrained(name)
    for role in ("bos", "eos", "pad", "unk", "cls", "sep", "mask"):
        expected = getattr(original, f"{role}_token_id")
        assert sk.tokenizer_special(own, getattr(sk, f"TOKEN_{role.upper()}")) == (
            -1 if expected is None else expected
        ), role
    folder = Path(scratch.name) / name
    sk.tokenizer_save(own, folder)
    original.pad_token = original.pad_token or original.eos_token
    texts = ["Hello, wörld!", "", PROSE[:300]]
    assert AutoTokenizer.from_pretrained(folder)(texts[2]).input_ids == encode(own, texts[2])
    for side in ("left", "right"):
        expected = original(texts, padding=True, padding_side=side, truncation=True, max_length=20)
        mask = sk.struct("tensor")
        with sk.scope():
            ids = sk.tokenizer_encode_batch(own, texts, len(texts), mask=mask, pad_left=side == "left", max_length=20)
            assert sk.numpy(ids).tolist() == expected.input_ids
            assert sk.numpy(mask).tolist() == expected.attention_mask


def check():
    for name, peer in families():
        for title, variant in ((name, peer), (f"{name} with added tokens", with_added(peer))):
            with tally.case(title):
                own = load(variant)
                compare(own, variant)
                sk.tokenizer_free(own)
    for name, peer, has_tables in single_parts():
        with tally.case(name):
            own = load(peer)
            compare(own, peer, decodes=False)
            if has_tables:
                sweep(own, peer)
            sk.tokenizer_free(own)
    for name, peer in published():
        with tally.case(name):
            own = sk.tokenizer_load(name)
            compare(own, peer)
            for text in (PROSE, "a" * 5000, " " * 5000, "e" + "\u0301\u0323" * 2000):
                compare_ids(own, peer, text)
            compare_with_transformers(name, own)
            sk.tokenizer_free(own)
    tally.finish()


def seconds(action, *arguments):
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def measure(text):
    """Prose goes in pieces of 2,000 characters, and the peer takes its fastest call, which keeps no offsets."""
    jobs = {
        "prose": [text[at : at + 2000] for at in range(0, len(text), 2000)],
        "a": ["a" * 10**6],
        "space": [" " * 10**6],
    }
    made = [pair for pair in families() if pair[0] in ("Llama 3", "Qwen2", "Llama 2")]
    for name, peer in [*published(), *made]:
        own = load(peer)

        def encode_all(texts, own=own):
            with sk.scope():
                for data in texts:
                    sk.tokenizer_encode(own, data)

        for job, texts in jobs.items():
            data = [one.encode() for one in texts]
            repeats = range(3 if job == "prose" else 1)
            ours = min(seconds(encode_all, data) for _ in repeats)
            theirs = min(seconds(peer.encode_batch_fast, texts) for _ in repeats)
            megabytes = sum(map(len, data)) / 1e6
            print(f"{name:32}{job:6} skiff {megabytes / ours:6.1f} MB/s, tokenizers {megabytes / theirs:6.1f} MB/s")
        sk.tokenizer_free(own)


if "--speed" in sys.argv:
    measure(Path(sys.argv[-1]).read_text())
else:
    check()
