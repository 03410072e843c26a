from email.message import EmailMessage

import pytest

from torchbayes import InputError, ModelWarning
from torchbayes.data import read_table


def test_mail_and_text_are_decoded(tmp_path):
    mail = EmailMessage()
    mail["Subject"] = "Grüße"
    mail.set_content("déjà vu", charset="latin-1", cte="base64")
    mail.add_attachment(b"secret bytes", "application", "pdf", filename="bill.pdf")
    files = {
        "a/1.eml": mail.as_bytes(),
        "a/2.EML": b"Subject: =?nonsense?b?!?= caf\xe9\nContent-Type: text/plain; charset=unknown\n\ncaf\xe9",
        "b/deep/3.txt": "naïve".encode("utf-16"),
        "b/4.txt": "naïve".encode("cp1252"),
        "b/._4.txt": b"\x00\x05",
        "b/photo.jpg": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.warns(ModelWarning) as told:
        table = read_table(tmp_path)
    assert ["photo.jpg" in str(told[0].message), "cp1252" in str(told[1].message)] == [True, True]
    assert table["class"].tolist() == ["a", "a", "b", "b"]
    assert all(part in table.text[0] for part in ("Grüße", "déjà vu", "bill.pdf"))
    assert "secret" not in table.text[0]
    assert table.text[1].count("café") == 2
    assert table.text[2:].tolist() == ["naïve", "naïve"]


def test_a_folder_without_classes_says_what_it_should_hold(tmp_path):
    (tmp_path / "loose.txt").write_text("text")
    with pytest.raises(InputError, match="subfolder"):
        read_table(tmp_path)
