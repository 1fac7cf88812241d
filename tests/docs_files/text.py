"""A small catalog whose items have opaque ids, and a few items that it lacks."""

from pathlib import Path

CATEGORIES = {
    "bird": "robin sparrow eagle owl pigeon parrot",
    "fruit": "apple pear plum cherry mango peach",
    "instrument": "piano violin flute cello guitar harp",
}
facts, names = [], ["id,name"]
for category, words in CATEGORIES.items():
    for word in words.split():
        item = f"Q{len(names)}"
        names.append(f"{item},{word}")
        facts += [f"{item},category,{category}", f"{item},sold by,S{len(names) % 4}"]
Path("facts.csv").write_text("\n".join(facts))
Path("names.csv").write_text("\n".join(names))
Path("kiwi.csv").write_text("kiwi,sold by,S1\n")
Path("new.csv").write_text("name,description\noboe,a woodwind with a double reed\nfig,\n")
Path("questions.csv").write_text("oboe,category,?\nfig,category,?\n")
