"""What the tables of cases are made of, and the inputs that several of them use."""

import json


class Follow:
    """One way to follow an error's advice.

    Args:
        add: Words to add to the command. The error must name each flag among them.
        gives: The number of records in all splits, or of a vocabulary's tokens, or of a schema's features. It is
            another `Follow` if the changed command rightly stops at a second error, whose advice is then followed.
        remove: Words to take out of the command. The error must name each flag among them too.
        files: Files to write first. None deletes one.
        features: The dataset's features, where the number of records does not show that the advice had its effect.
    """

    def __init__(self, add, gives, *, remove="", files=None, features=""):
        self.add, self.gives, self.remove, self.files, self.features = add, gives, remove, files or {}, features


def without(words, gives, **settings):
    return Follow("", gives, remove=words, **settings)


class Case:
    """A command that fails, and the ways to follow its error's advice.

    Args:
        says: A phrase of the error, or a tuple with one for each message of the source that the error is made of.
        files: The contents of the inputs by name. A function is called with the name, and writes the file itself.
        command: The words after `prep`. The defaults are `to-tfrecord` and `--output out`.
        first: Steps before it. Each is a command, more files, or a function.
        limits: Values for constants, by their dotted names below `shardwright.pipelines`.
        every_row: Whether all rows have the same fault, so that advice to fix one would be wrong.
        never: Advice that cannot work here, and that the error must not give.
    """

    def __init__(self, says, files, command, *ways, first=(), limits=None, every_row=False, never=""):
        assert ways
        self.says = (says,) if isinstance(says, str) else says
        self.files, self.command, self.ways, self.first = files, command, ways, first
        self.limits, self.every_row, self.never = limits or {}, every_row, never


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def schema(label=None, /, **features):
    return json.dumps({"format_version": 1, "label": label, "features": features})


def table(count, start=0):
    return "x,kind,shop\n" + "".join(f"{n}.5,{'ab'[n % 2]},s{n % 5}\n" for n in range(start, start + count))


SKIP = "--on-bad-row skip"
HALVES = "--split train=0.5,dev=0.5"
TABLE = {"a.csv": table(20)}
"""With one bad row more, the bad share is still below the default limit of 5%."""
TEXT = {"a.txt": "the cat sat\nthe dog ran\nthe end\n"}
VOCABULARY = {"v.txt": "[PAD]\n[UNK]\nthe\ncat\ndog\n"}
NUMBERS = {"a.csv": "x,y\n1,2\n3,4\n5,6\n"}
