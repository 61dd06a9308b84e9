"""Models whose outputs round alike on every processor."""


def risk(rows):
    return rows["age"] / 128 * (rows["city"] == "Köln")


def score(rows):
    return (rows["age"] - 40) / 16 + (rows["city"] == "Köln") * (rows["amount"] > 9000)
