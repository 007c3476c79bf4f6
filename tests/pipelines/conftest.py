"""The files that the programs read."""

import io
import json

import numpy as np
import pytest
import soundfile
from kit import write_tar
from PIL import Image
from static.conftest import installation  # noqa: F401

collect_ignore = ["programs"]


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from transformers import BertTokenizer

    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    words = ["a", "fine", "dull", "film", "very", "not"]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)})
    tokenizer.save_pretrained(root / "tokenizer")

    photos, speech, reviews, houses = {}, {}, [], ["city,area,rooms,price"]
    for n in range(10):
        photo = Image.fromarray(rng.integers(0, 256, (32, 28 + n, 3), np.uint8))
        photo.save(root / f"{n}.image.png")
        Image.fromarray(rng.choice(np.uint8([0, 1, 255]), (32, 28 + n))).save(
            root / f"{n}.mask.png"
        )
        photos[f"{n}.jpg"] = saved(lambda file, photo=photo: photo.save(file, "JPEG"))
        photos[f"{n}.cls"] = b"%d" % n
        sound = np.r_[np.zeros(800), rng.uniform(-1, 1, 2000 + 300 * n)]
        speech[f"{n}.wav"] = saved(lambda f, s=sound: soundfile.write(f, s, 16000, format="WAV"))
        speech[f"{n}.txt"] = words[n % 6].title().encode()
        reviews.append(json.dumps({"text": " ".join(rng.choice(words, 2 + 2 * n)), "label": n % 2}))
        houses.append(f"{['Lund', 'Oslo'][n % 2]},{40.5 + n},{n % 4 or ''},{1000 * (n + 1)}")
    write_tar(root / "photos-0.tar", photos)
    write_tar(root / "speech-0.tar", speech)
    (root / "reviews.jsonl").write_text("\n".join(reviews))
    (root / "houses.csv").write_text("\n".join(houses))
    return root
